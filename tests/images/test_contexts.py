"""Which files a Dockerfile really copies, and so what rebuilds its image."""

import os
import re
from pathlib import Path

import pytest

from tunelock.errors import InputError, TransientError
from tunelock.images.context import read_context
from tunelock.images.dockerfile import read_dependencies
from tunelock.images.generated import generate_context, split_requirements
from tunelock.source.libraries import RUNNER_NEEDS, TESTED
from tunelock.source.requirements import read_requirements

FILES = ["a.txt", "b.txt", "train.py", "lib/x.py", "lib/deep/y.py", "lib/deep/z.md", "my file"]
LIB = ["lib/deep/y.py", "lib/deep/z.md", "lib/x.py"]


@pytest.fixture
def context(project):
    for name in FILES:
        project.write(name, name)

    def read(dockerfile, **arguments):
        file = project.root / "Dockerfile"
        file.write_text(dockerfile if "FROM" in dockerfile else f"FROM scratch\n{dockerfile}")
        return read_context(file, project.folder, arguments)

    return read


@pytest.mark.parametrize(
    ("dockerfile", "copied"),
    [
        ("RUN echo COPY a.txt /\n# COPY b.txt /", []),
        ("copy --chown=1:1 --link a.txt \\\n  # why\n\n  ./lib/x.py /to/", ["a.txt", "lib/x.py"]),
        ('COPY ["my file", "/to"]', ["my file"]),
        ("COPY *.txt lib/*/?.py [t]rain.py absent* /", ["a.txt", "b.txt", LIB[0], "train.py"]),
        ("COPY /lib/ /lib", LIB),
        ("COPY --parents lib/**/*.py /", ["lib/deep/y.py", "lib/x.py"]),
        ("ADD https://files.test/a.txt b.txt /", ["b.txt"]),
        ("FROM scratch AS one\nFROM scratch\nCOPY --from=one a.txt /\nCOPY --from=0 b.txt /", []),
        ("ARG F=a\nENV G=b\nCOPY $F.txt ${G}.txt ${H:-train}.py /", FILES[:3]),
        ("ARG F=a\nFROM scratch\nARG F\nCOPY $F.txt /", ["a.txt"]),
        ("FROM scratch AS one\nENV F b.txt\nFROM one\nCOPY $F /", ["b.txt"]),
        ("COPY lib/$SET_BY_THE_BASE/y.py /", LIB),
        ("RUN --mount=type=bind,source=a.txt,target=/a --mount=type=cache,target=/c ls", ["a.txt"]),
        ("RUN --mount=target=/all ls", sorted(FILES)),
        ("RUN <<-'END'\nCOPY a.txt /\n\tEND\nCOPY <<X b.txt /\nCOPY train.py /\nX", ["b.txt"]),
        ('RUN echo "1 <<SHIFT 2"\nCOPY a.txt /', ["a.txt"]),
        ("# escape=`\nFROM scratch\nCOPY a.txt `\n b.txt /", ["a.txt", "b.txt"]),
    ],
)
def test_only_what_is_copied_counts(context, dockerfile, copied):
    assert sorted(context(dockerfile).bundle.files) == copied


@pytest.mark.parametrize(
    ("rules", "left_out"),
    [
        ("*.py", ["train.py"]),
        ("**/*.py\n!lib/x.py", ["lib/deep/y.py", "train.py"]),
        ("# a.txt\n/lib/\n!lib/deep/*.md", ["lib/deep/y.py", "lib/x.py"]),
        ("*\n!lib\n!a.txt\nlib/deep", ["b.txt", "train.py", "my file", *LIB[:2]]),
        ("deep\n ./[ab].txt ", ["a.txt", "b.txt"]),
        ("LIB\n[^a].txt", ["b.txt"]),
    ],
)
def test_dockerignore_is_read_as_docker_reads_it(project, context, rules, left_out):
    project.write(".dockerignore", rules)
    assert {*FILES} ^ {*context("COPY . /").bundle.files} == {*left_out}


def test_the_tag_follows_the_dockerfile_its_arguments_and_its_files_alone(project, context):
    dockerfile = "ARG F\nCOPY a.txt lib /"
    tags = [context(dockerfile).tag]
    project.write("train.py", "edited")
    project.write("lib/__pycache__/x.pyc", "cached")
    os.utime(project.folder / "a.txt", (1, 1))
    (project.folder / "a.txt").chmod(0o600)
    assert context(dockerfile).tag == tags[0]
    tags += [context(dockerfile, F="1").tag, context(f"{dockerfile}\nUSER 1").tag]
    for change in (
        lambda: project.write("lib/x.py", "edited"),
        lambda: (project.folder / "a.txt").chmod(0o700),
        lambda: (project.folder / "lib/empty").mkdir(),
        lambda: (project.folder / "lib/link").symlink_to("x.py"),
    ):
        change()
        tags.append(context(dockerfile).tag)
    assert len(set(tags)) == len(tags)


def test_secrets_and_specs_stay_out_unless_asked_for(project, context):
    for name in (".env", "lib/id_rsa", ".aws/config", ".git/HEAD"):
        project.write(name, "private")
    project.script("")
    assert sorted(context("COPY . /").bundle.files) == sorted(FILES)
    for name in (".env", ".aws/config"):
        with pytest.raises(InputError, match=r"line 2: .* looks like a secret.*type=secret"):
            context(f"COPY {name} /")
    project.write(".dockerignore", "!lib/id_rsa\n!.e*")
    assert {*context("COPY . /").bundle.files} - {*FILES} == {"lib/id_rsa"}


def test_a_link_is_kept_and_what_it_leads_to_is_hashed(project, context, tmp_path):
    (project.folder / "short").symlink_to("lib/deep")
    (project.folder / "away").symlink_to(tmp_path)
    found = context("COPY short/y.py /")
    found.write(tmp_path / "laid")
    assert list(found.bundle.files) == ["lib/deep/y.py"]
    assert (tmp_path / "laid/short/y.py").read_text() == "lib/deep/y.py"
    with pytest.raises(InputError, match="'away' is a link that leaves the context"):
        context("COPY away /")
    project.write("lib/deep/y.py", "edited meanwhile")
    with pytest.raises(TransientError, match=r"y\.py changed"):
        found.write(tmp_path / "again")


@pytest.mark.parametrize(
    ("dockerfile", "message"),
    [
        ("COPY absent.txt /", "line 2: 'absent.txt' is not in"),
        ("COPY b.txt /", "excluded by .dockerignore"),
        ("ARG BASE\nFROM $BASE", "line 2: FROM names no image"),
        ("# FROM nothing\nRUN true", "has no FROM line"),
    ],
)
def test_mistakes_are_found_without_an_engine(project, context, dockerfile, message):
    project.write(".dockerignore", "b.txt")
    with pytest.raises(InputError, match=message):
        context(dockerfile)


def test_every_other_image_and_every_secret_is_found():
    needs = read_dependencies(
        "ARG TAG=1\nFROM --platform=$BUILDPLATFORM one.test/a:${TAG} AS First\nFROM first\n"
        "COPY --from=two.test/b /x /\n"
        "RUN --mount=type=secret,id=KEY --mount=from=three.test/c,target=/c true",
        {"TAG": "2"},
        "Dockerfile",
    )
    assert (needs.bases, needs.secrets) == (["one.test/a:2", "two.test/b", "three.test/c"], ["KEY"])


def test_requirements_are_baked_but_the_users_own_packages_are_not(project):
    file = project.write(
        "needs.txt", "--pre\nlibrosa\n-e lib\n.[extra]\nx @ https://${KEY}@a.test/x"
    )
    baked, own = split_requirements(read_requirements(file))
    assert baked.text == "--pre\nlibrosa\nx @ https://${KEY}@a.test/x\n"
    assert (own.text, own.local_paths) == ("--pre\n./lib\n.[extra]\n", ["lib", "."])
    script, recipe = (
        generate_context("one.test/a", baked, is_recipe=flag, optional=["bitsandbytes"] * flag)
        for flag in (False, True)
    )
    assert script.dependencies.secrets == ["KEY"]
    assert script.texts["added.txt"].split() == ["boto3>=1.26", "huggingface_hub>=0.30"]
    assert {"boto3>=1.26", "bitsandbytes", f"trl=={TESTED['trl']}"} < {
        *recipe.texts["added.txt"].split()
    }
    with pytest.raises(InputError, match="names a folder of the source"):
        split_requirements(read_requirements(project.write("needs.txt", "-f wheels\nx")))


def test_the_training_image_has_the_tested_versions_and_copies_nothing():
    root = Path(__file__).parents[2]
    found = read_context(root / "infra/Dockerfile", root, {})
    torch = re.search(r"(?m)^torch==(\S+)", (root / "constraints.txt").read_text())[1]
    wanted = {f"TORCH={torch}", *RUNNER_NEEDS, *(f"{n}=={v}" for n, v in TESTED.items())}
    assert wanted <= {*re.split(r'[\s"]', found.dockerfile)}
    assert (found.bundle.files, len(found.dependencies.bases)) == ({}, 1)
