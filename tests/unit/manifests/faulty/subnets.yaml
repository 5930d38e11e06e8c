# Each finding of `check` is marked on its line: the severity, and words from the message.
apiVersion: moorline.dev/v1alpha1
kind: Subnet
metadata:
  name: Many  # error: not a valid name
  lables: {a: b}  # error: did you mean 'labels'
spec:
  cidr: 10.0.0.0/24
  rangeStart: 10.9.0.1  # error: outside 10.0.0.0/24
  rangeEnd: soon  # error: not an IP address
  exclude:
  - 10.0.0.8/30
  - 10.0.0.300  # error: not an IP address
  - 10.0.0.9-10.0.0.2  # error: lower to a higher
  gateway: 10.9.0.1  # error: outside
  namespaces: cnf  # error: expected a list
  netwrok: red  # error: did you mean 'network'
---
apiVersion: moorline.dev/v1alpha1
kind: Subnet
metadata: {name: no-block}
spec:
  cidr: 10.1.0.0/33  # error: not a CIDR
  gateway: router  # error: not an IP address
---
apiVersion: moorline.dev/v1alpha1
kind: Subnet
metadata: {name: misspelt}
spec:
  cdir: 10.1.0.0/24  # error: did you mean 'cidr'
---
apiVersion: v1
kind: List
items:
- &subnet
  apiVersion: moorline.dev/v1alpha1
  kind: Subnet
  metadata: {name: wide}
  spec: {cidr: 10.2.0.0/16}
- <<: *subnet
  metadata: {name: inside-wide}
  spec:
    cidr: 10.2.7.0/24  # error: takes 10.2.7.0 and 10.2.7.255
- {<<: *subnet, metadata: {name: other-network}, spec: {cidr: 10.2.0.0/16, network: red}}
- {<<: *subnet, metadata: {name: low}, spec: {cidr: 10.3.0.0/24, rangeEnd: 10.3.0.99, gateway: 10.3.0.1}}
- {<<: *subnet, metadata: {name: high}, spec: {cidr: 10.3.0.0/24, rangeStart: 10.3.0.100, rangeEnd: 10.3.0.199}}
- {<<: *subnet, metadata: {name: top}, spec: {cidr: 10.3.0.0/24, rangeStart: 10.3.0.190}}  # warning: both offer 10 address
- <<: *subnet
  metadata: {name: other-router}
  spec: {cidr: 10.3.0.0/24, rangeEnd: 10.3.0.9, gateway: 10.3.0.2}  # error: two gateways
- {<<: *subnet, metadata: {name: around}, spec: {cidr: 10.4.0.0/16, exclude: [10.4.1.0/24]}}
- {<<: *subnet, metadata: {name: carved-out}, spec: {cidr: 10.4.1.0/24}}
- {<<: *subnet, metadata: {name: v6}, spec: {cidr: "2001:db8::/64"}}
- {<<: *subnet, metadata: {name: v6-again}, spec: {cidr: "2001:DB8:0::/64"}}  # warning: overlaps Subnet v6
- {<<: *subnet, metadata: {name: wide}, spec: {cidr: 10.5.0.0/16}}  # error: also defined, differently
- <<: *subnet
  metadata: {name: idle-parts}
  spec: &idle
    cidr: 10.6.0.9/24  # warning: host bits
    exclude: [10.7.0.1]  # warning: excludes nothing
- {<<: *subnet, kind: Subnett}  # error: did you mean 'Subnet'
- {<<: *subnet, apiVersion: v1}  # warning: the Subnet of moorline.dev
- {apiVersion: v1, metadata: {name: what}}  # error: is required
