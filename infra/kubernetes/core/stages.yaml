# The workers that need no speech model.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stenofarm-prepare
spec:
  selector:
    matchLabels: &prepare {app.kubernetes.io/component: prepare}
  template:
    metadata:
      labels: *prepare
    spec:
      terminationGracePeriodSeconds: 900
      containers:
        - name: stenofarm
          image: stenofarm-api
          args: [worker, --stage, prepare]
          resources:
            # The NER model, which only redaction loads, takes 200 MB of it.
            requests: {cpu: "2", memory: 1280Mi}
          volumeMounts:
            - {name: models, mountPath: /home/stenofarm/.cache}
      volumes:
        - {name: models, emptyDir: {}}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: stenofarm-prepare
spec:
  scaleTargetRef: {name: stenofarm-prepare}
  minReplicaCount: 1
  maxReplicaCount: 8
  triggers:
    - type: prometheus
      metadata:
        # Not the ready tasks, which may be waiting for transcription to catch up.
        query: >-
          sum(max by (kind, state) (stenofarm_tasks{kind=~"prepare|extract|redact|batch",state=~"sent|running"}))
          or vector(0)
        # One tenant fills four of a worker's slots, so full workers ask for more.
        threshold: "3"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stenofarm-diarize
spec:
  selector:
    matchLabels: &diarize {app.kubernetes.io/component: diarize}
  template:
    metadata:
      labels: *diarize
    spec:
      terminationGracePeriodSeconds: 300
      containers:
        - name: stenofarm
          image: stenofarm-api
          # The default follows the node's cores, not the pod's.
          args: [worker, --stage, diarize, --slots, "4"]
          resources:
            requests: {cpu: "2", memory: 1Gi}
          volumeMounts:
            - {name: models, mountPath: /home/stenofarm/.cache}
      volumes:
        - {name: models, emptyDir: {}}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: stenofarm-diarize
spec:
  scaleTargetRef: {name: stenofarm-diarize}
  minReplicaCount: 0
  maxReplicaCount: 8
  cooldownPeriod: 600
  triggers:
    - type: prometheus
      metadata:
        query: sum(max by (kind, state) (stenofarm_tasks{kind=~"diarize|enrol"})) or vector(0)
        # Tasks for each worker: some two hours of audio. Any task at all starts the first.
        threshold: "32"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stenofarm-reduce
spec:
  replicas: 2
  selector:
    matchLabels: &reduce {app.kubernetes.io/component: reduce}
  template:
    metadata:
      labels: *reduce
    spec:
      terminationGracePeriodSeconds: 300
      containers:
        - name: stenofarm
          image: stenofarm-api
          args: [worker, --stage, reduce]
          resources:
            requests: {cpu: 250m, memory: 512Mi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stenofarm-deliver
spec:
  replicas: 2
  selector:
    matchLabels: &deliver {app.kubernetes.io/component: deliver}
  template:
    metadata:
      labels: *deliver
    spec:
      terminationGracePeriodSeconds: 120
      containers:
        - name: stenofarm
          image: stenofarm-api
          args: [worker, --stage, deliver]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
