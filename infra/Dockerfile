# A training image for the built-in recipes, on which a job installs nothing. See docs/topics/images.md.
#
#   image: {dockerfile: infra/Dockerfile, build_args: {VLLM: true}}
#
# AWS's PyTorch image brings CUDA's compatibility library, for a host with an older driver, and
# NCCL's EFA plugin, without which several nodes talk over TCP. It has a compiler for Triton too.
ARG BASE=public.ecr.aws/deep-learning-containers/pytorch:2.13-cu133-amzn2023-sagemaker
FROM ${BASE}

RUN ls /usr/local/cuda/compat/libcuda.so.1 /opt/amazon/ofi-nccl

# git is for requirements that name a repository.
RUN dnf install -y git && dnf clean all

# The versions of constraints.txt.
ARG TORCH=2.13.0
ARG LIBRARIES="transformers==5.27.1 trl==1.20.0 peft==0.22.0 accelerate==1.16.0 datasets==5.2.0 math-verify==0.9.0"
ARG VLLM=false

# vLLM is compiled against one torch, so with it, it chooses the version.
RUN case "${VLLM}" in \
        true) engine="trl[vllm]" ;; \
        false) engine="torch==${TORCH}" ;; \
        *) echo "VLLM is '${VLLM}'. Write true or false." >&2; exit 1 ;; \
    esac \
    && python3 -m pip install --no-cache-dir --disable-pip-version-check \
        "${engine}" ${LIBRARIES} bitsandbytes "boto3>=1.26" "huggingface_hub>=0.30" \
    && python3 -c "import boto3, peft, torch, transformers, trl"
