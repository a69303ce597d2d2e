resources: [../template]
transformers: [../fill-in]
nameSuffix: -mthreads
labels: [{pairs: {accelerator: mthreads}, includeSelectors: true}]
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/tolerations, value: [{key: mthreads.com/gpu, operator: Exists}]}
      - {op: add, path: /spec/template/spec/containers/0/resources/limits, value: {mthreads.com/gpu: 1}}
