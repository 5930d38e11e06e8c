image: localhost/busybox:test
master: eth0
mtu: 1500
