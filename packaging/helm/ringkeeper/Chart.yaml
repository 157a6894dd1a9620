apiVersion: v2
name: ringkeeper
description: An ensemble of ringkeeper, a replacement for the ZooKeeper server
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
