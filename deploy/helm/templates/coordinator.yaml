# The coordinator: one pod, whose volume outlives it and the release.
{{- $name := printf "%s-coordinator" .Release.Name }}
{{- $labels := include "cluster.labels" (list . "coordinator") }}
{{- $own := .Values.coordinator }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ .Release.Name }}-metrics
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: coordinator
        prometheus.io/scrape: "true"
        prometheus.io/port: "9447"
    spec:
      {{- include "cluster.pod" $own.pod | nindent 6 }}
      serviceAccountName: {{ $name }}
      initContainers:
        - name: prepare
          {{- include "cluster.container" . | nindent 10 }}
          command: [bash, -c, {{ .Files.Get "files/prepare.sh" | replace "$" "$$" | toJson }}]
          env:
            - {name: CLUSTER_HOME, value: /state/home}
            - name: ADDRESS
              value: {{ $own.address | default (printf "%s.%s.svc:7447" $name .Release.Namespace) | quote }}
            - {name: NAMESPACE, value: {{ .Release.Namespace | quote }}}
            - {name: SECRET, value: {{ .Release.Name }}-agent-token}
          resources: {{ toJson $own.resources }}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: account, mountPath: /account, readOnly: true}
      containers:
        - name: coordinator
          {{- include "cluster.container" . | nindent 10 }}
          command: [cluster, coordinator, "--listen=0.0.0.0:7447", "--metrics=0.0.0.0:9447"]
          args: {{ toJson $own.args }}
          env:
            - {name: CLUSTER_HOME, value: /state/home}
          ports:
            - {name: members, containerPort: 7447}
            - {name: metrics, containerPort: 9447}
          # The deciding thread itself answers these. A large store may take minutes to open.
          startupProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 450
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{ toJson $own.resources }}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
        # Only `prepare` can speak to Kubernetes.
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 600}
              - configMap: {name: kube-root-ca.crt}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- if kindIs "string" $own.storage.className }}
        storageClassName: {{ quote $own.storage.className }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $own.storage.size }}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
  annotations: {{ toJson $own.service.annotations }}
spec:
  type: {{ $own.service.type }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: members, port: 7447, targetPort: members}
---
# Metrics have no authentication, so they stay inside Kubernetes.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-metrics
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: metrics, port: 9447, targetPort: metrics}
