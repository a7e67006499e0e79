apiVersion: v1
kind: Service
metadata:
  {{- include "gatepost.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "gatepost.selector" . | nindent 4 }}
  ports:
    - name: http
      port: 80
      targetPort: http
