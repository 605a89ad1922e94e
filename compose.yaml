# A hub and three nodes that only dial out, on one machine. docs/deployment.md explains it.
#
#   docker compose up --build --detach --wait alice bob carol
#   docker compose exec alice syftnode invite ada
name: syftnode

x-syftnode: &syftnode
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *syftnode
  entrypoint: [syftnode, serve]
  restart: unless-stopped
  depends_on:
    invite: { condition: service_completed_successfully }

services:
  hub:
    <<: *syftnode
    entrypoint: [syftnode, hub]
    restart: unless-stopped
    environment:
      SYFTNODE_STATE: /state
      SYFTNODE_HOST: 0.0.0.0
      SYFTNODE_PORT: "8700"
      SYFTNODE_NAME: ${HUB_NAME:-hub.localhost}
    # Links carry this name, so it must lead to the hub for the nodes, as here, and for their users.
    networks:
      default:
        aliases: ["${HUB_NAME:-hub.localhost}"]
    ports: ["${HUB_ADDRESS:-127.0.0.1}:8700:8700"]
    volumes: ["hub:/state"]
    healthcheck:
      test: [CMD, syftnode, health]
      interval: 5s

  # Plays the hub's owner, once: an invitation for each node.
  invite:
    <<: *syftnode
    entrypoint:
      - sh
      - -ec
      - |
        umask 077
        for node in alice bob carol; do
          test -s /links/$$node || syftnode invite $$node > /links/$$node
        done
    environment:
      SYFTNODE_STATE: /state
    volumes: ["hub:/state", "links:/links"]
    healthcheck: { disable: true }
    depends_on:
      hub: { condition: service_healthy }

  alice:
    <<: *node
    environment: { SYFTNODE_ID: alice, SYFTNODE_STATE: /state, SYFTNODE_HUB_FILE: /links/alice }
    volumes: ["alice:/state", "links:/links:ro"]

  bob:
    <<: *node
    environment: { SYFTNODE_ID: bob, SYFTNODE_STATE: /state, SYFTNODE_HUB_FILE: /links/bob }
    volumes: ["bob:/state", "links:/links:ro"]

  carol:
    <<: *node
    environment: { SYFTNODE_ID: carol, SYFTNODE_STATE: /state, SYFTNODE_HUB_FILE: /links/carol }
    volumes: ["carol:/state", "links:/links:ro"]

volumes: { hub: {}, links: {}, alice: {}, bob: {}, carol: {} }
