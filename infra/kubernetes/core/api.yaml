apiVersion: apps/v1
kind: Deployment
metadata:
  name: stenofarm-api
spec:
  replicas: 2
  selector:
    matchLabels: &api {app.kubernetes.io/component: api}
  template:
    metadata:
      labels: *api
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8300", prometheus.io/path: /metrics}
    spec:
      # The pause below, and then 25 s for the requests under way.
      terminationGracePeriodSeconds: 40
      containers:
        - name: stenofarm
          image: stenofarm-api
          args: [api, --host, 0.0.0.0]
          ports:
            - {name: http, containerPort: 8300}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          lifecycle:
            # Requests still arrive until the Service has dropped the pod.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: stenofarm-api
spec:
  selector: {app.kubernetes.io/component: api}
  ports:
    - {name: http, port: 8300, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stenofarm-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: api}
