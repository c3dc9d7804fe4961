# The Secrets for the agents' token and the standbys' authority, and the coordinator's one right: to
# fill them.
{{- $name := printf "%s-coordinator" .Release.Name }}
{{- $labels := include "cluster.labels" (list . "coordinator") }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-agent-token
  labels: {{- $labels | nindent 4 }}
{{- if .Values.coordinator.store }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-authority
  labels: {{- $labels | nindent 4 }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ .Release.Name }}-agent-token{{ if .Values.coordinator.store }}, {{ .Release.Name }}-authority{{ end }}]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
