resources: [../template]
transformers: [../fill-in]
nameSuffix: -amd
labels: [{pairs: {accelerator: amd}, includeSelectors: true}]
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/tolerations, value: [{key: amd.com/gpu, operator: Exists}]}
      - {op: add, path: /spec/template/spec/containers/0/resources/limits, value: {amd.com/gpu: 1}}
