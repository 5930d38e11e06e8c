image: busybox:1.37
replicas: 3
nic: eth1
