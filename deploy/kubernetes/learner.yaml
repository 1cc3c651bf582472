apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: imbframe-learner
spec:
  replicas: 1 # never more: one model must see the whole stream
  serviceName: imbframe-learner
  selector:
    matchLabels:
      app.kubernetes.io/component: learner
  template:
    metadata:
      labels:
        app.kubernetes.io/component: learner
    spec:
      containers:
        - name: imbframe
          args: [run, /etc/imbframe/imbframe.toml, --role, learner]
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          volumeMounts:
            - { name: state, mountPath: /var/lib/imbframe }
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
---
apiVersion: v1
kind: Service
metadata:
  name: imbframe-learner
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/component: learner
  ports:
    - { name: metrics, port: 9747, targetPort: metrics }
