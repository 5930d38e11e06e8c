# The paths of k3s, with its own Flannel. The plugins that k3s brings are links into its data folder.
nodeDriver:
  paths:
    kubelet: /var/lib/kubelet
    cniBin: /var/lib/rancher/k3s/data/cni
    cniConf: /var/lib/rancher/k3s/agent/etc/cni/net.d
    readOnly: [/var/lib/rancher/k3s/data]
