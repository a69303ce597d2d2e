# The other parts exit, and are restarted, until this has run.
apiVersion: batch/v1
kind: Job
metadata:
  name: stenofarm-migrate
spec:
  # A Job cannot be changed, so it makes way for the next `kubectl apply`.
  ttlSecondsAfterFinished: 60
  template:
    spec:
      restartPolicy: OnFailure
      containers:
        - name: stenofarm
          image: stenofarm-api
          args: [migrate]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
