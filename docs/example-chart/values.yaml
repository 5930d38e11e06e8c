image: busybox:1.37
replicas: 2
nic: eth1
