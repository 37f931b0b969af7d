# For scripts that need two machines: this one at 10.77.0.1, and the network
# namespace "island" at 10.77.0.2, joined by the device "cable". Source it first,
# as root. The namespaces vanish with the script, and have no way out.

[[ -n ${IN_NAMESPACE:-} ]] || IN_NAMESPACE=1 exec unshare --net --mount "$0" "$@"
mkdir -p /run/netns
mount -t tmpfs none /run/netns
ip netns add island
ip link add cable type veth peer name cable netns island
ip addr add 10.77.0.1/24 dev cable
ip -n island addr add 10.77.0.2/24 dev cable
for device in lo cable; do
	ip link set "$device" up
	ip -n island link set "$device" up
done
