resources: [../template]
transformers: [../fill-in]
nameSuffix: -ascend
labels: [{pairs: {accelerator: ascend}, includeSelectors: true}]
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/tolerations, value: [{key: huawei.com/Ascend910, operator: Exists}]}
      - {op: add, path: /spec/template/spec/containers/0/resources/limits, value: {huawei.com/Ascend910: 1}}
