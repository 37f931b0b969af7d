openapi: 3.0.3
info:
  title: Hedgerow node
  version: "1"
  description: >
    The API that a node serves on loopback. Its URL and token are in endpoint.json, in the node's
    state folder, and change with each start. Answers may gain keys. A request whose Host is not
    loopback, or that comes from another web page, is refused with 403.
servers:
  - url: /
security:
  - token: []

paths:
  /v1/publish/{type}:
    post:
      operationId: publish
      summary: Publish events
      description: >
        Good records are published whatever is wrong with the others. The body may be of any
        length, and an event may have 16 MiB. An empty body only flushes.
      parameters:
        - $ref: "#/components/parameters/type"
        - name: attrs
          in: query
          description: A JSON object of attribute values by name. The body is then one event's payload, and may be anything.
          schema: {type: string}
          example: '{"mag": 5.1}'
        - name: flush
          in: query
          description: Answer only after every reachable root has acknowledged.
          schema: {type: boolean, default: true}
        - name: require_stored
          in: query
          description: Wait also until a relay has this request's events on disk.
          schema: {type: boolean, default: false}
        - name: readers
          in: query
          description: Requirements, all of which a reader's identity attributes must meet.
          schema: {$ref: "#/components/schemas/Strings"}
        - name: audience
          in: query
          description: Seal the events to the type's audience.
          schema: {type: boolean, default: false}
        - name: timeout
          in: query
          description: The longest single wait for the network.
          schema: {type: string, default: 30s}
        - name: schema
          in: query
          description: The SHA-256, in hex, of the source of the only schema under which the events may be published.
          schema: {type: string}
        - name: decimal
          in: query
          description: For CSV, the decimal mark, where 1,234 could be either.
          schema: {type: string, enum: [point, comma]}
        - name: delimiter
          in: query
          description: For CSV, the character between cells, or tab.
          schema: {type: string}
        - name: encoding
          in: query
          description: For a body that is not UTF-8 and has no byte-order mark. It overrides the Content-Type's charset.
          schema: {type: string}
          example: windows-1252
        - name: header_line
          in: query
          description: For CSV, the number of the line that has the header.
          schema: {type: integer, minimum: 1}
        - name: no_header
          in: query
          description: For CSV, every row is data, and the columns are "column 1", "column 2" and so on.
          schema: {type: boolean, default: false}
        - name: records
          in: query
          description: For JSON, the dotted path of the array that holds the events, or "." if each document is one event.
          schema: {type: string}
          example: data.stations
      requestBody:
        content:
          application/json:
            schema:
              oneOf: [{type: object}, {type: array, items: {type: object}}]
          application/x-ndjson: {schema: {type: string}}
          text/csv: {schema: {type: string}}
          application/octet-stream: {schema: {type: string, format: binary}}
      responses:
        "200":
          description: Every record was published.
          content:
            application/json: {schema: {$ref: "#/components/schemas/PublishResult"}}
        "400": {$ref: "#/components/responses/NotPublished"}
        "401": {$ref: "#/components/responses/NoToken"}
        "403": {$ref: "#/components/responses/NotPublished"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409":
          description: Another schema is in force than the one named. The records that are not counted were not published.
          content:
            application/json: {schema: {$ref: "#/components/schemas/PublishResult"}}
        "413":
          description: With attrs, the body is over 16 MiB.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Error"}}
        "422":
          description: Some records were bad.
          content:
            application/json: {schema: {$ref: "#/components/schemas/PublishResult"}}
        "503": {$ref: "#/components/responses/NotPublished"}

  /v1/subscribe/{type}:
    get:
      operationId: subscribe
      summary: Stream the events that match a filter
      description: >
        After ready, every later event arrives or is covered by a gap. A stream that starts in the past has one
        caught_up after its backlog. With until, the last envelope is end. A client should pass over kinds of
        envelope that it does not know.
      parameters:
        - $ref: "#/components/parameters/type"
        - name: Last-Event-ID
          in: header
          description: >
            For server-sent events, resume just after the envelope with this id or, failing that, start with a
            possible gap. With ack=true it also acknowledges.
          schema: {type: string}
        - name: filter
          in: query
          description: Which events; all, if absent.
          schema: {type: string}
          example: mag >= 4.5
        - name: since
          in: query
          description: Also send what was published since this RFC 3339 time, or this long ago, or all that is retained if this is "all".
          schema: {type: string}
          example: 90m
        - name: until
          in: query
          description: >
            End once all up to this time is sent or covered by a gap. It is an RFC 3339 time, how long ago, or "now".
            A time that has passed needs since or durable.
          schema: {type: string}
          example: now
        - name: keep_open
          in: query
          description: With until, leave it to the client to close the response, so that it can acknowledge at leisure.
          schema: {type: boolean, default: false}
        - name: durable
          in: query
          description: Go on from where the last stream with this name stopped.
          schema: {type: string}
        - name: ack
          in: query
          description: >
            Required with durable. If true, the cursor moves only as far as the client acknowledges. If false, it
            passes whatever is written to the connection.
          schema: {type: boolean}
        - name: ordered
          in: query
          description: Send each publisher's events in the order published.
          schema: {type: boolean, default: false}
        - name: publishers
          in: query
          description: Requirements, all of which a publisher's identity attributes must meet.
          schema: {$ref: "#/components/schemas/Strings"}
      responses:
        "200":
          description: Envelopes, one a line or, by Accept, one in each server-sent event. The schema is that of each.
          content:
            application/x-ndjson: {schema: {$ref: "#/components/schemas/Envelope"}}
            text/event-stream: {schema: {$ref: "#/components/schemas/Envelope"}}
        "204": {description: "Last-Event-ID is that of an end envelope, so there is nothing to resume."}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "403": {$ref: "#/components/responses/Denied"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/durable/{name}/ack/{ticket}:
    post:
      operationId: acknowledge
      summary: Move a durable cursor past an envelope and all before it
      parameters:
        - $ref: "#/components/parameters/name"
        - name: ticket
          in: path
          required: true
          description: The ack of an envelope whose stream is still open, or has just come to its end envelope.
          schema: {$ref: "#/components/schemas/Count"}
      responses:
        "204": {description: The cursor has moved.}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "409": {$ref: "#/components/responses/Conflict"}

  /v1/durable/{name}:
    delete:
      operationId: forget
      summary: Forget a durable name
      parameters:
        - $ref: "#/components/parameters/name"
      responses:
        "204": {description: The name is forgotten.}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/audience/{type}:
    get:
      operationId: listAudience
      summary: List the members that this publisher allows
      parameters:
        - $ref: "#/components/parameters/type"
      responses:
        "200":
          description: The members, by name.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/AudienceMember"}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/audience/{type}/{name}:
    parameters:
      - $ref: "#/components/parameters/type"
      - $ref: "#/components/parameters/name"
    put:
      operationId: addToAudience
      summary: Allow a member, and pin its key
      parameters:
        - name: fingerprint
          in: query
          description: Refuse any key but this one.
          schema: {type: string}
      responses:
        "200":
          description: The member.
          content:
            application/json: {schema: {$ref: "#/components/schemas/AudienceMember"}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "403": {$ref: "#/components/responses/Denied"}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/Unavailable"}
    delete:
      operationId: removeFromAudience
      summary: Stop allowing a member
      responses:
        "204": {description: Nothing more is sealed to it.}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "403": {$ref: "#/components/responses/Denied"}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/status:
    get:
      operationId: status
      summary: What the node is doing
      parameters:
        - name: refresh
          in: query
          description: First ask the key server which publishers allow this member.
          schema: {type: boolean, default: false}
      responses:
        "200":
          description: The status.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Status"}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}

  /v1/doctor:
    get:
      operationId: doctor
      summary: Why events do or do not arrive
      parameters:
        - name: type
          in: query
          description: The event type to examine. Without one, the node and its running subscriptions are.
          schema: {type: string}
        - name: filter
          in: query
          description: If no subscription with this filter runs, a trial is made.
          schema: {type: string}
        - name: since
          in: query
          description: How far back a trial looks.
          schema: {type: string, default: 5m}
        - name: wait
          in: query
          description: How long a trial listens, up to a minute.
          schema: {type: string, default: 2s}
      responses:
        "200":
          description: The findings, good or bad.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Diagnosis"}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/schema:
    get:
      operationId: schema
      summary: The network's event types
      responses:
        "200":
          description: The types, with their defaults filled in.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Schema"}}
        "401": {$ref: "#/components/responses/NoToken"}

  /v1/lease:
    get:
      operationId: lease
      summary: Keep a node that stays only for its clients running
      responses:
        "200":
          description: An empty body that stays open.
          content: {text/plain: {}}
        "401": {$ref: "#/components/responses/NoToken"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/openapi.yaml:
    get:
      operationId: openAPI
      summary: This file
      responses:
        "200":
          description: OpenAPI 3.
          content: {application/yaml: {}}
        "401": {$ref: "#/components/responses/NoToken"}

  /debug/topology:
    get:
      operationId: topology
      summary: The node's seats and their neighbours
      parameters:
        - name: format
          in: query
          schema: {type: string, enum: [json, dot, text], default: json}
      responses:
        "200":
          description: The trees.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Topology"}}
            text/vnd.graphviz: {}
            text/plain: {}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}

  /debug/:
    get:
      operationId: page
      summary: The live topology page
      responses:
        "200":
          description: The page. Its files are below this path.
          content: {text/html: {}}
        "401": {$ref: "#/components/responses/NoToken"}

  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics
      description: The token in metrics.token, which outlasts a restart, opens this route and no other.
      responses:
        "200":
          description: The text exposition format.
          content: {text/plain: {}}
        "401": {$ref: "#/components/responses/NoToken"}

  /healthz:
    get:
      operationId: health
      summary: Whether the node has keys
      security: []
      responses:
        "200":
          description: It has.
          content:
            application/json:
              schema:
                type: object
                required: [status, keys_until]
                properties:
                  status: {type: string, enum: [ok]}
                  keys_until: {$ref: "#/components/schemas/Time"}
        "503": {$ref: "#/components/responses/Unavailable"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer}

  parameters:
    type: {name: type, in: path, required: true, description: An event type., schema: {type: string}}
    name: {name: name, in: path, required: true, schema: {type: string}}

  responses:
    Invalid:
      description: A bad filter, name or parameter.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Error"}}
    NoToken:
      description: No token, or a wrong one.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Error"}}
    Denied:
      description: No grant covers the request, or a key is refused.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Error"}}
    NotFound:
      description: No such event type or durable name.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Error"}}
    Conflict:
      description: The durable name is in use, or no open stream sent the envelope.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Error"}}
    Unavailable:
      description: The node is closing, has too many clients, lacks keys or cannot reach the network.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Error"}}
    NotPublished:
      description: >
        A bad parameter (400), something outside the grant (403), or no answer from the network (503).
        Once the request has begun, the body says how far it came.
      content:
        application/json:
          schema:
            anyOf: [{$ref: "#/components/schemas/PublishResult"}, {$ref: "#/components/schemas/Error"}]

  schemas:
    Count: {type: integer, format: int64, minimum: 0}
    Time: {type: string, format: date-time}
    Strings: {type: array, items: {type: string}}

    Error:
      type: object
      required: [error]
      properties:
        error: {type: string}

    PublishResult:
      type: object
      required: [accepted, rejected, roots]
      properties:
        accepted: {type: integer, description: After a 503 they may not all arrive.}
        rejected:
          type: array
          maxItems: 1000
          items:
            type: object
            required: [line, field, error, record]
            properties:
              line: {type: integer}
              field: {type: string}
              error: {type: string}
              record: {type: integer, description: "Its place among the body's records, from 1."}
              denied: {type: boolean, description: The record is outside the grant.}
        unlisted: {type: integer, description: How many more were rejected.}
        roots: {type: integer, description: "How many roots acknowledged. With 0, no subscriber was reachable."}
        stalled: {$ref: "#/components/schemas/Strings"}
        warnings: {$ref: "#/components/schemas/Strings"}
        error: {type: string, description: Why the request stopped short.}
        schema: {type: string, description: "With a 409, the source of the schema in force."}

    Envelope:
      type: object
      required: [kind]
      properties:
        kind: {type: string, enum: [ready, event, gap, caught_up, end, heartbeat, error]}
        type: {type: string}
        publisher: {type: string}
        feed: {type: string}
        seq: {$ref: "#/components/schemas/Count"}
        time: {$ref: "#/components/schemas/Time"}
        data: {type: object, description: "The payload, if that is a JSON object."}
        attrs: {type: object, description: "The attributes, if they were published apart from the payload or there is no data."}
        data_base64: {type: string, format: byte, description: "The payload of an event with attrs, unless data holds it byte for byte."}
        first: {$ref: "#/components/schemas/Count"}
        last: {$ref: "#/components/schemas/Count"}
        possible: {type: boolean, description: A gap of unknown size.}
        unlisted: {type: boolean, description: A possible gap in a feed that was sealed before its publisher had heard of the grant or under a lost schema.}
        from: {type: string, format: date-time, description: "On a gap without a feed, no missing event is earlier."}
        until: {type: string, format: date-time, description: "On a gap without a feed, no missing event is later."}
        feeds: {type: integer, format: int64, description: "On a gap over whole feeds, how many they are, if that is known."}
        open: {type: boolean, description: A gap whose events may still come.}
        late: {type: boolean, description: "An event that comes after later ones or, if ordered, the gap in its place."}
        ack: {$ref: "#/components/schemas/Count"}
        narrowed_to: {type: string, description: "On ready, what the grant left of the filter."}
        readable_from: {type: string, format: date-time, description: "On ready, where the grants cut the start short."}
        catching_up: {type: boolean, description: "On ready, a backlog follows, and then caught_up."}
        open_gaps: {type: integer, description: "On caught_up, the gaps that are still open, with those of earlier streams."}
        waiting: {type: string, description: "On a heartbeat, what holds the subscription up."}
        error: {type: string}
        code: {type: string, enum: [denied, invalid, in_use, closed]}

    AudienceMember:
      type: object
      required: [name, peer, key, fingerprint, added, revoked]
      properties:
        name: {type: string}
        peer: {type: string}
        key: {type: string, format: byte}
        fingerprint: {type: string}
        added: {$ref: "#/components/schemas/Time"}
        revoked: {type: boolean}
        warning: {type: string, description: Why a member that was just added cannot read yet.}

    Schema:
      type: object
      required: [types, source]
      properties:
        source: {type: string, description: The TOML that the key server was given.}
        retired_types:
          type: array
          items: {type: string}
          description: Types that can be read but no longer published. Only a node lists them.
        types:
          type: object
          additionalProperties:
            type: object
            required: [retain, forwarders, attributes]
            properties:
              retain: {type: string}
              forwarders: {type: string, enum: [members, relays]}
              attributes: {type: object, additionalProperties: {$ref: "#/components/schemas/Attribute"}}

    Attribute:
      type: object
      required: [type, use, field, required]
      properties:
        type: {type: string, enum: [number, integer, string, boolean, time]}
        use: {type: string, enum: [access, route, filter]}
        field: {type: string}
        required: {type: boolean}
        min: {$ref: "#/components/schemas/Bound"}
        max: {$ref: "#/components/schemas/Bound"}
        step: {$ref: "#/components/schemas/Bound"}
        match: {type: array, items: {type: string, enum: [exact, prefix, suffix]}}
        depth: {type: integer}
        separator: {type: string}
        layout: {type: string}

    Bound:
      description: A number or, for a time, a string.
      oneOf: [{type: number}, {type: string}]

    Diagnosis:
      type: object
      required: [ok, checks]
      properties:
        ok: {type: boolean, description: No check failed.}
        problem: {$ref: "#/components/schemas/Check"}
        checks: {type: array, items: {$ref: "#/components/schemas/Check"}}
        events:
          type: object
          properties:
            received: {$ref: "#/components/schemas/Count"}
            opened: {$ref: "#/components/schemas/Count"}
            filtered_out: {$ref: "#/components/schemas/Count"}
            withheld: {$ref: "#/components/schemas/Count"}
            delivered: {$ref: "#/components/schemas/Count"}
            late: {$ref: "#/components/schemas/Count"}
            gaps: {$ref: "#/components/schemas/Count"}

    Check:
      type: object
      required: [name, result, detail]
      properties:
        name: {type: string}
        result: {type: string, enum: [ok, warning, failed]}
        detail: {type: string}
        cure: {type: string}
        code: {type: string, enum: [denied, invalid, gaps]}

    Topology:
      type: object
      required: [trees, publishers]
      properties:
        scope: {type: string, enum: [node, shared, testnet]}
        partial: {type: boolean, description: A limit kept an observer from asking everyone.}
        editable: {type: boolean}
        publishers:
          type: array
          items:
            type: object
            required: [type, peer, name]
            properties:
              type: {type: string}
              peer: {type: string}
              name: {type: string}
              published: {$ref: "#/components/schemas/Count"}
              local: {type: boolean}
        trees:
          type: array
          items:
            type: object
            required: [type, attribute, seats]
            properties:
              type: {type: string}
              attribute: {type: string, description: "`(grants)` for the grant tree."}
              seats: {type: array, items: {$ref: "#/components/schemas/Seat"}}

    Seat:
      type: object
      required: [id, peer, parent]
      properties:
        id: {type: string}
        peer: {type: string}
        name: {type: string}
        credential: {type: string, description: Left out where this process may not know it.}
        parent: {type: string, nullable: true, description: "A seat's id, or null for a root or a detached seat."}
        detached: {type: boolean}
        relay: {type: boolean}
        received: {$ref: "#/components/schemas/Count"}
        local: {type: boolean}

    Status:
      type: object
      required: [role, name, peer, network, addrs, epoch, generation, subscribe_grants, publish_grants,
        waiting, subscriptions, feeds, seats, recovery, sent, drops]
      properties:
        role: {type: string}
        name: {type: string}
        peer: {type: string}
        network: {type: string}
        addrs: {$ref: "#/components/schemas/Strings"}
        routing: {type: string, enum: [flood, multicredential, aggregate]}
        relay: {type: boolean}
        epoch: {$ref: "#/components/schemas/Count"}
        generation: {$ref: "#/components/schemas/Count"}
        reachability: {type: string, enum: [public, private, unknown]}
        circuits: {$ref: "#/components/schemas/Strings"}
        keys_until: {$ref: "#/components/schemas/Time"}
        sealed:
          type: object
          properties:
            tpm: {type: string}
            pcrs: {type: string}
        subscribe_grants: {$ref: "#/components/schemas/Strings"}
        publish_grants: {$ref: "#/components/schemas/Strings"}
        waiting: {$ref: "#/components/schemas/Strings"}
        subscriptions: {type: array, items: {$ref: "#/components/schemas/SubscriptionStatus"}}
        audience:
          type: object
          properties:
            fingerprint: {type: string}
            as_of: {$ref: "#/components/schemas/Time"}
            allowed_by:
              type: array
              items:
                type: object
                properties:
                  type: {type: string}
                  publisher: {type: string}
        durable:
          type: array
          items:
            type: object
            properties:
              name: {type: string}
              type: {type: string}
              filter: {type: string}
              publishers: {type: string}
              in_use: {type: boolean}
              saved: {$ref: "#/components/schemas/Time"}
              error: {type: string}
        feeds:
          type: array
          items:
            type: object
            properties:
              type: {type: string}
              feed: {type: string}
              published: {$ref: "#/components/schemas/Count"}
              roots: {type: integer}
              patterns: {type: integer, description: How many different conditions of grants its events are locked to.}
              stalled: {$ref: "#/components/schemas/Strings"}
        seats: {type: array, items: {$ref: "#/components/schemas/SeatStatus"}}
        log:
          type: object
          properties:
            bytes: {$ref: "#/components/schemas/Count"}
            limit: {$ref: "#/components/schemas/Count"}
            error: {type: string}
        recovery:
          type: object
          properties:
            recovered: {$ref: "#/components/schemas/Count"}
            requests: {$ref: "#/components/schemas/Count"}
            omitted: {$ref: "#/components/schemas/Count"}
        sent:
          type: object
          properties:
            frames: {$ref: "#/components/schemas/Count"}
            bytes: {$ref: "#/components/schemas/Count"}
        members: {type: integer, description: Only at a key server.}
        replica: {$ref: "#/components/schemas/ReplicaStatus"}
        replicas: {type: array, items: {$ref: "#/components/schemas/ReplicaStatus"}}
        drops: {type: object, description: Counts by reason., additionalProperties: {$ref: "#/components/schemas/Count"}}

    SubscriptionStatus:
      type: object
      properties:
        type: {type: string}
        filter: {type: string}
        publishers: {type: string}
        narrowed_to: {type: string}
        ready: {type: boolean}
        received: {$ref: "#/components/schemas/Count"}
        opened: {$ref: "#/components/schemas/Count"}
        filtered_out: {$ref: "#/components/schemas/Count"}
        delivered: {$ref: "#/components/schemas/Count"}
        late: {$ref: "#/components/schemas/Count"}
        gaps: {$ref: "#/components/schemas/Count"}
        open_gaps: {$ref: "#/components/schemas/Count"}
        withheld: {$ref: "#/components/schemas/Count"}

    SeatStatus:
      type: object
      properties:
        id: {type: string}
        type: {type: string}
        attribute: {type: string, description: "`(grants)` for the grant tree."}
        credential: {type: string}
        ready: {type: boolean}
        leaving: {type: boolean}
        parent: {type: string, description: The name of the member above.}
        depth: {type: integer, description: 1 for a root.}
        children: {type: integer}
        received: {$ref: "#/components/schemas/Count"}
        outside: {$ref: "#/components/schemas/Count"}
        spill: {$ref: "#/components/schemas/Count"}
        forwarded: {$ref: "#/components/schemas/Count"}

    ReplicaStatus:
      type: object
      description: Only at a key server.
      properties:
        name: {type: string}
        heard: {$ref: "#/components/schemas/Time"}
        primary: {type: string}
        issues_until: {$ref: "#/components/schemas/Time"}
        trouble: {type: string}
        stopped: {type: string}
