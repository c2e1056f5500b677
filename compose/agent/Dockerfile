FROM docker.io/library/node:24-bookworm
RUN npm install --global @anthropic-ai/claude-code \
 && install -d -m 1777 /home/agent
ENV HOME=/home/agent
