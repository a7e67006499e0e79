{{- if .Values.ingress.enabled }}
{{- $host := (urlParse .Values.publicUrl).hostname | lower }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "gatepost.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $host }}]
      {{- with .Values.ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "gatepost.name" . }}
                port:
                  name: http
{{- end }}
