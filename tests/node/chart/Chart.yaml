apiVersion: v2
name: core
description: A mobile core's networks as a vendor writes them, with every feature of the Multus annotation.
version: 1.0.0
