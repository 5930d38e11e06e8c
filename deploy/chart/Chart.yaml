apiVersion: v2
name: moorline
description: A scheduler for network-heavy Kubernetes workloads, for one cluster or a fleet.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.34.0-0"
keywords: [scheduler, multus, vlan, ipam, dra]
