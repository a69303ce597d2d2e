apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # These would be variables that begin with STENOFARM_, as settings do.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: stenofarm
          envFrom:
            - configMapRef: {name: stenofarm}
            - secretRef: {name: stenofarm}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
