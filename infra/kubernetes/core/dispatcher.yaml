apiVersion: apps/v1
kind: Deployment
metadata:
  name: stenofarm-dispatcher
spec:
  replicas: 2
  selector:
    matchLabels: &dispatcher {app.kubernetes.io/component: dispatcher}
  template:
    metadata:
      labels: *dispatcher
    spec:
      terminationGracePeriodSeconds: 30
      containers:
        - name: stenofarm
          image: stenofarm-api
          args: [dispatcher, --no-stages]
          resources:
            requests: {cpu: 250m, memory: 256Mi}
