resources: [../template]
transformers: [../fill-in]
nameSuffix: -iluvatar
labels: [{pairs: {accelerator: iluvatar}, includeSelectors: true}]
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/tolerations, value: [{key: iluvatar.com/gpu, operator: Exists}]}
      - {op: add, path: /spec/template/spec/containers/0/resources/limits, value: {iluvatar.com/gpu: 1}}
