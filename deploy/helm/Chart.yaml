apiVersion: v2
name: cluster
description: A batch scheduler's coordinator, with its volume, and agents that run its tasks
version: 0.1.0
kubeVersion: ">=1.25.0-0"
