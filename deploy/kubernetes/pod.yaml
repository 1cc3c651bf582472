# What the learner's pod and the scorers' have in common. It is a patch: its kind and name are ignored.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      enableServiceLinks: false # or each Service named imbframe-* would add IMBFRAME_* variables
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30 # a stop takes up to 25 s
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: imbframe
          image: imbframe
          envFrom:
            - secretRef:
                name: imbframe
                optional: true
          ports:
            - name: metrics
              containerPort: 9747
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          # /healthz stays good while Kafka is away, which a restart would not cure.
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: settings, mountPath: /etc/imbframe, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: settings
          configMap:
            name: imbframe
        - name: tmp
          emptyDir:
            sizeLimit: 256Mi
