apiVersion: v2
name: glovebox
description: Lease virtual machines with whole GPUs and their own kernel
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.31.0-0"
