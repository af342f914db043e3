# Starts a controller and two nodes. FILES holds Debian's packages, and STATE is an empty folder.
set -eu
cd "$STATE"
export SLURM_CONF=$STATE/slurm.conf

hostname login
ip link set lo up
# The resolver answers only once there is an address other than 127.0.0.1.
ip address add 127.0.0.10/8 dev lo
printf '127.0.0.%s\n' '1 localhost' '10 login' '11 n1' '12 n2' > hosts
mount --bind hosts /etc/hosts
mount -t overlay overlay -o "lowerdir=$FILES/usr:/usr" /usr
mount -t tmpfs tmpfs /run

mkdir /run/munge
mungekey --create --keyfile /run/munge/key
munged --force --key-file /run/munge/key --seed-file /run/munge/seed --log-file "$STATE/munged.log"

# Slurm counts GPUs by their device files, and never opens them.
mknod /run/gpu0 c 1 3
mknod /run/gpu1 c 1 5
echo 'Name=gpu Type=a100 File=/run/gpu[0-1]' > gres.conf

mkdir /run/slurm
slurmctld -D > slurmctld.log 2>&1 &
until scontrol ping > /dev/null; do
    kill -0 $! || { tail ./*.log >&2; exit 1; }
    sleep 0.1
done
for node in n1 n2; do
    # As on real machines, a node has a name of its own and sees only its own processes.
    unshare --uts --pid --fork --mount-proc \
        bash -c "hostname $node; slurmd -D -N $node & wait" > $node.log 2>&1 &
done
for _ in $(seq 600); do
    if [ "$(sinfo --noheader --partition=low --format='%D %T')" = '2 idle' ]; then
        echo ready
        read -r || exit 0
    fi
    sleep 0.1
done
tail ./*.log >&2
