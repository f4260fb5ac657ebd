# An untried KubeRay cluster, with the node in the head's pod. See docs/large-tables.md.
# The business node and the arbiter must also make their workers' ports reachable.
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: colonnade}
spec:
  rayVersion: "2.61.0"  # that of your image; KubeRay refuses token authentication without it
  authOptions: {mode: token}
  headGroupSpec:
    rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
    template:
      spec:
        containers:
          - name: ray-head
            image: YOUR_IMAGE  # with colonnade[ray]
            volumeMounts: [{name: ray-logs, mountPath: /tmp/ray}]
          - name: node
            image: YOUR_IMAGE
            command: [colonnade, serve, --home, /srv/home]  # whose config.toml has ray = "localhost:6379"
            env:
              - {name: RAY_AUTH_MODE, value: token}
              - {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: colonnade, key: auth_token}}}
            volumeMounts:
              - {name: home, mountPath: /srv/home}
              - {name: data, mountPath: /srv/data, readOnly: true}
              - {name: ray-logs, mountPath: /tmp/ray}  # to reach the head's sockets
        volumes:
          - {name: home, persistentVolumeClaim: {claimName: colonnade-home}}
          - {name: data, persistentVolumeClaim: {claimName: colonnade-data}}
          - {name: ray-logs, emptyDir: {}}
  workerGroupSpecs:
    - groupName: workers
      replicas: 8
      template:
        spec:
          containers:
            - name: ray-worker
              image: YOUR_IMAGE
              resources: {limits: {cpu: 4, memory: 8Gi}}
              volumeMounts: [{name: data, mountPath: /srv/data, readOnly: true}]
          volumes:
            - {name: data, persistentVolumeClaim: {claimName: colonnade-data}}
