resources: [../template]
transformers: [../fill-in]
nameSuffix: -metax
labels: [{pairs: {accelerator: metax}, includeSelectors: true}]
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/tolerations, value: [{key: metax-tech.com/gpu, operator: Exists}]}
      - {op: add, path: /spec/template/spec/containers/0/resources/limits, value: {metax-tech.com/gpu: 1}}
