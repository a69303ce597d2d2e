resources: [../template]
transformers: [../fill-in]
nameSuffix: -nvidia
labels: [{pairs: {accelerator: nvidia}, includeSelectors: true}]
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/tolerations, value: [{key: nvidia.com/gpu, operator: Exists}]}
      - {op: add, path: /spec/template/spec/containers/0/resources/limits, value: {nvidia.com/gpu: 1}}
