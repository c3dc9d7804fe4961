{{- /* What the coordinator's and the agents' pods have in common. Labels take (list . COMPONENT). */}}

{{- define "cluster.labels" -}}
app.kubernetes.io/name: cluster
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- /* Takes the user's own fields, which win. */}}
{{- define "cluster.pod" -}}
{{- $security := dict "runAsNonRoot" true "runAsUser" 65532 "runAsGroup" 65532 "fsGroup" 65532
      "fsGroupChangePolicy" "OnRootMismatch" "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- /* A Service called cluster-agent would set variables that read as settings. */}}
{{- $ours := dict "securityContext" $security "automountServiceAccountToken" false "enableServiceLinks" false }}
{{- toYaml (mergeOverwrite $ours .) }}
{{- end }}

{{- define "cluster.container" -}}
image: {{ required "set image to one that was built from deploy/Containerfile" .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
