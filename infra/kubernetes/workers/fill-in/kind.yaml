# Writes a worker's accelerator label wherever the template says KIND.
apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: kind
replacements:
  - source: {kind: Deployment, fieldPath: metadata.labels.accelerator}
    targets:
      - select: {kind: Deployment}
        fieldPaths: [spec.template.spec.containers.0.args.2]
      - select: {kind: Deployment}
        fieldPaths: [spec.template.spec.containers.0.image]
        options: {delimiter: "-", index: 1}
      - select: {kind: ScaledObject}
        fieldPaths: [spec.scaleTargetRef.name]
        options: {delimiter: "-", index: 2}
      - select: {kind: ScaledObject}
        fieldPaths: [spec.triggers.0.metadata.query]
        options: {delimiter: "|", index: 1}
