resources: [kind.yaml]
