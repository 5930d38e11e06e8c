apiVersion: v1
kind: List
items:
- &pool {apiVersion: moorline.dev/v1alpha1, kind: VlanPool, metadata: {name: red}, spec: {vlans: 300, namespaces: [red]}}
- {<<: *pool, metadata: {name: listed}, spec: {vlans: [1, 2], namespaces: [red]}}  # error: expected text, got a list
- {<<: *pool, metadata: {name: none}, spec: {namespaces: [red]}}  # error: is required
- {<<: *pool, metadata: {name: backwards}, spec: {vlans: 9-8, namespaces: [red]}}  # error: from a lower to a higher
- {<<: *pool, metadata: {name: nobody}, spec: {vlans: 9, namespaces: []}}  # error: must not be empty
- {<<: *pool, metadata: {name: tagged}, spec: {vlans: 9, namespaces: [red], parents: [eth0.9]}}  # error: name of a NIC
- {<<: *pool, metadata: {name: pattern}, spec: {vlans: 9, namespaces: [red], parents: ["eth*"]}}  # error: name of a NIC
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaimTemplate
  metadata: {name: outsider, namespace: blue}
  spec:
    spec:
      devices:
        requests: [{name: net, exactly: {deviceClassName: cni.networking.x-k8s.io}}]
        config:  # warning: in VlanPool red, is reserved
        - opaque:
            driver: cni.dra.networking.x-k8s.io
            parameters: {config: {cniVersion: 1.0.0, name: net, type: vlan, master: eth0, vlanId: 300}}
- &pod
  apiVersion: v1
  kind: Pod
  metadata: {name: opted-out, annotations: {moorline.dev/keep-addresses: "false"}}
  spec: {containers: [{name: main, image: app}]}
- {<<: *pod, metadata: {name: unsure, annotations: {moorline.dev/keep-addresses: never}}}  # error: true or false
