apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gatepost.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      {{- include "gatepost.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gatepost.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "gatepost.pod" . | nindent 6 }}
      # The pause before stopping, then 40 s for calls to finish.
      terminationGracePeriodSeconds: 60
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "gatepost.selector" . | nindent 14 }}
      containers:
        - name: gatepost
          ports:
            - name: http
              containerPort: 8000
          envFrom:
            - secretRef:
                name: {{ .Values.existingSecret | quote }}
          {{- include "gatepost.container" . | nindent 10 }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # Lets the ingress drop this pod before it stops listening.
            preStop:
              exec:
                command: [sleep, "5"]
          volumeMounts: {{ append .Values.volumeMounts (dict "name" "tmp" "mountPath" "/tmp") | toJson }}
      volumes: {{ append .Values.volumes (dict "name" "tmp" "emptyDir" dict) | toJson }}
