apiVersion: v2
name: gatepost
description: A multi-tenant MCP gateway to each team's own PostgreSQL.
type: application
version: 0.1.0
appVersion: 0.1.0
