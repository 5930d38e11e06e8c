apiVersion: v2
name: web
description: The tutorial's application. It is written for Multus and whereabouts, and knows nothing of Moorline.
version: 1.0.0
