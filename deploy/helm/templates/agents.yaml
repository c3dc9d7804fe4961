# The agents. They keep nothing, and cannot speak to Kubernetes.
{{- $labels := include "cluster.labels" (list . "agent") }}
{{- $own := .Values.agents }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-agent
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ $own.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- /* Time to hand tasks back, and intermediate files on. */}}
      {{- include "cluster.pod" (mergeOverwrite (dict "terminationGracePeriodSeconds" 90) $own.pod) | nindent 6 }}
      containers:
        - name: agent
          {{- include "cluster.container" . | nindent 10 }}
          command: [cluster, agent, --temporary, --slots={{ $own.cpus }}, --work-dir=/scratch]
          args: {{ toJson $own.args }}
          env:
            - {name: CLUSTER_HOME, value: /state/home}
            - name: CLUSTER_AGENT_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            # Kubernetes holds the pod back until the coordinator has put it there.
            - name: CLUSTER_AGENT_JOIN
              valueFrom: {secretKeyRef: {name: {{ .Release.Name }}-agent-token, key: token}}
            {{- range $own.env }}
            - {{ toJson . }}
            {{- end }}
          resources:
            requests: {cpu: {{ $own.cpus }}}
            limits:
              memory: {{ quote $own.memory }}
              {{- if $own.gpus }}
              nvidia.com/gpu: {{ $own.gpus }}
              {{- end }}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: scratch, mountPath: /scratch}
            - {name: tmp, mountPath: /tmp}
            {{- range $own.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- range $own.volumes }}
        - {{ toJson . }}
        {{- end }}
