# The coordinator and any standbys: a pod each, whose volume outlives it and the release.
{{- $name := printf "%s-coordinator" .Release.Name }}
{{- $labels := include "cluster.labels" (list . "coordinator") }}
{{- $own := .Values.coordinator }}
{{- if ne (empty $own.store) (empty $own.blobs) }}
{{- fail "set both coordinator.store and coordinator.blobs, or neither" }}
{{- end }}
{{- if regexMatch "://[^@]*:[^@]*@|password=" $own.store }}
{{- fail "anyone who can see a pod would see the password in coordinator.store: give PGPASSWORD through coordinator.envFrom" }}
{{- end }}
{{- $hasStandbys := gt (int $own.replicas) 1 }}
{{- if and $hasStandbys (not $own.store) }}
{{- fail "standbys share a database and a bucket: set coordinator.store and coordinator.blobs" }}
{{- end }}
{{- $pod := deepCopy $own.pod }}
{{- if and $hasStandbys (not (hasKey $pod "affinity")) }}
{{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (fromYaml $labels)) }}
{{- $apart := list (dict "weight" 100 "podAffinityTerm" $term) }}
{{- $_ := set $pod "affinity" (dict "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" $apart)) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $own.replicas }}
  # One pod that is stuck must not keep the others from starting. But a set cannot change its policy.
  {{- $installed := lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
  podManagementPolicy: {{ dig "spec" "podManagementPolicy" "Parallel" $installed }}
  {{- if $hasStandbys }}
  # Before the next pod is replaced, members need time to look up this one's new address.
  minReadySeconds: 40
  {{- end }}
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
      {{- include "cluster.pod" $pod | nindent 6 }}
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
            - {name: RELEASE, value: {{ .Release.Name | quote }}}
            - {name: STORE, value: {{ quote $own.store }}}
            - {name: BLOBS, value: {{ quote $own.blobs }}}
            - {name: AUTHORITY, value: /authority}
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- range $own.env }}
            - {{ toJson . }}
            {{- end }}
          envFrom: {{ toJson $own.envFrom }}
          resources: {{ toJson $own.resources }}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: account, mountPath: /account, readOnly: true}
            {{- if $own.store }}
            - {name: authority, mountPath: /authority, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- end }}
            {{- range $own.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      containers:
        - name: coordinator
          {{- include "cluster.container" . | nindent 10 }}
          command: [cluster, coordinator, "--listen=0.0.0.0:7447", "--metrics=0.0.0.0:9447"]
          args: {{ toJson $own.args }}
          env:
            - {name: CLUSTER_HOME, value: /state/home}
            {{- if $own.store }}
            - {name: CLUSTER_COORDINATOR_STORE, value: {{ quote $own.store }}}
            - {name: CLUSTER_COORDINATOR_BLOBS, value: {{ quote $own.blobs }}}
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: CLUSTER_COORDINATOR_ADVERTISE
              value: $(POD).{{ .Release.Name }}-metrics.{{ .Release.Namespace }}.svc:7447
            {{- end }}
            {{- range $own.env }}
            - {{ toJson . }}
            {{- end }}
          envFrom: {{ toJson $own.envFrom }}
          ports:
            - {name: members, containerPort: 7447}
            - {name: metrics, containerPort: 9447}
          # The leader's deciding thread itself answers these. A large store may take minutes to open.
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
            {{- range $own.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- range $own.volumes }}
        - {{ toJson . }}
        {{- end }}
        {{- if $own.store }}
        - {name: authority, secret: {secretName: {{ .Release.Name }}-authority}}
        {{- end }}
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
# Metrics have no authentication, so they stay inside Kubernetes. This also gives each pod a name.
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-metrics
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: metrics, port: 9447, targetPort: metrics}
{{- if $hasStandbys }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- end }}
