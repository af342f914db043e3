# Starts Kubernetes with one node. FILES holds its programs, and STATE has image.tar and tokens.csv.
set -eu
cd "$STATE"
export HOME=$STATE PATH=$FILES/bin:$FILES/debian/usr/bin:$PATH
NODE=10.88.0.1

ip link set lo up
ip link add pods type bridge
ip address add $NODE/24 dev pods
ip link set pods up
for folder in /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done

# One key serves for TLS and for the tokens of service accounts.
openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt \
    -subj /CN=rig -days 2 -addext "subjectAltName=IP:127.0.0.1,IP:$NODE" 2> openssl.log
cat > admin.conf <<END
apiVersion: v1
kind: Config
current-context: rig
clusters: [{name: rig, cluster: {server: "https://$NODE:6443", certificate-authority: tls.crt}}]
users: [{name: admin, user: {token: "$(cut -d, -f1 tokens.csv)"}}]
contexts: [{name: rig, context: {cluster: rig, user: admin}}]
END

mkdir cni
cat > cni/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods",
  "ipam": {"type": "host-local", "subnet": "10.88.0.0/24", "gateway": "$NODE"}}]}
END
cat > containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs",
    "io.containerd.snapshotter.v1.devmapper"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
containerd.snapshotter = "native"
cni = {bin_dir = "$FILES/debian/usr/lib/cni", conf_dir = "$STATE/cni"}
END
cat > kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
enableServer: false
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [$NODE]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: /run/volume-plugins
# A user namespace has no cgroups, and the node's disk and memory are not the rig's to manage.
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
END
cat > Corefile <<END
. {
    kubernetes cluster.local in-addr.arpa ip6.arpa {
        kubeconfig admin.conf rig
    }
}
END

etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 \
    --listen-peer-urls http://127.0.0.1:2380 > etcd.log 2>&1 &
containerd --config containerd.toml > containerd.log 2>&1 &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $NODE \
    --service-cluster-ip-range 10.89.0.0/24 --tls-cert-file tls.crt --tls-private-key-file tls.key \
    --token-auth-file tokens.csv --authorization-mode RBAC --service-account-issuer https://rig \
    --service-account-key-file tls.key --service-account-signing-key-file tls.key \
    --enable-admission-plugins OwnerReferencesPermissionEnforcement \
    --disable-admission-plugins TaintNodesByCondition > apiserver.log 2>&1 &
until curl -sf --cacert tls.crt https://$NODE:6443/readyz > /dev/null; do
    kill -0 $! || { tail ./*.log >&2; exit 1; }
    sleep 0.3
done
ctr --namespace k8s.io images import --snapshotter native image.tar > import.log

client="--kubeconfig admin.conf --leader-elect=false --secure-port 0"
controllers=job,garbagecollector,ttl-after-finished,serviceaccount,root-ca-cert-publisher
controllers+=,endpointslice,persistentvolume-binder
kube-controller-manager $client --controllers $controllers --root-ca-file tls.crt \
    --pvclaimbinder-sync-period 1s --flex-volume-plugin-dir /run/volume-plugins \
    > controllers.log 2>&1 &
kube-scheduler $client > scheduler.log 2>&1 &
kubelet --config kubelet.yaml --kubeconfig admin.conf --hostname-override n1 --node-ip $NODE \
    > kubelet.log 2>&1 &
coredns > coredns.log 2>&1 &
echo ready
read -r || exit 0
