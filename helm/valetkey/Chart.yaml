apiVersion: v2
name: valetkey
description: Holds the credentials of a coding agent's MCP servers and applies its tool rules
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [mcp, agent, sidecar, oauth]
