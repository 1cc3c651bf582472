apiVersion: apps/v1
kind: Deployment
metadata:
  name: imbframe-scorer
spec:
  replicas: 2 # any beyond the input's partitions stand idle
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels:
      app.kubernetes.io/component: scorer
  template:
    metadata:
      labels:
        app.kubernetes.io/component: scorer
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: scorer
      containers:
        - name: imbframe
          args: [run, /etc/imbframe/imbframe.toml, --role, scorer]
          resources:
            # Each holds all profiles, and twice over while the learner restarts.
            requests: { cpu: 500m, memory: 2Gi }
            limits: { memory: 2Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: imbframe-scorer
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: scorer
