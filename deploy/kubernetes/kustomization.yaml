# Set the image below and the topics in imbframe.toml, then: kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [learner.yaml, scorers.yaml]
images:
  - name: imbframe
    newName: registry.example.com/imbframe
    newTag: 0.1.0
labels:
  - pairs:
      app.kubernetes.io/name: imbframe
    includeSelectors: true
configMapGenerator: # its name follows its contents, so new settings roll the pods
  - name: imbframe
    files: [imbframe.toml]
patches:
  - path: pod.yaml
    target:
      kind: StatefulSet|Deployment
