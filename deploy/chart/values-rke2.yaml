# The paths of RKE2. Unlike k3s, it keeps the kubelet's and the CNI's folders in their usual places.
nodeDriver:
  paths:
    kubelet: /var/lib/kubelet
    cniBin: /opt/cni/bin
    cniConf: /etc/cni/net.d
