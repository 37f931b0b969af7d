openapi: 3.0.3
info:
  title: Hedgerow node
  version: "1"
  description: >
    The API of a node. Its URL and the owner's token are in endpoint.json, in the node's state folder. That token changes
    with each start. Tokens from POST /v1/tokens last, and open only the routes that list them under security. A GET may
    carry either as ?token=. Answers may gain keys.


    A node serves on loopback, and refuses with 403 a request there whose Host is not loopback. With TLS or behind a proxy
    it also serves other machines, at the remote_url in endpoint.json. A request from another web page gets 403 on every
    route, unless the node was given that page's origin.
servers:
  - url: /
security:
  - owner: []

paths:
  /v1/publish/{type}:
    post:
      operationId: publish
      summary: Publish events
      security: [{owner: []}, {token: []}]
      description: >
        Good records are published whatever is wrong with the others. The body may be of any
        length, and an event may have 16 MiB. An empty body only flushes.
      parameters:
        - $ref: "#/components/parameters/type"
        - name: Idempotency-Key
          in: header
          description: >
            Makes the request safe to repeat. For 24 hours, even across a crash, a request with the same key and type
            publishes only the records that earlier ones did not. With other records it gets 422. Each token has keys of its own.
          schema: {type: string, minLength: 1, maxLength: 255}
        - name: after
          in: query
          description: For a body that is sent in parts under one key, the position that the part before was answered with.
          schema: {type: string}
        - name: more
          in: query
          description: >
            Another part follows under the same key. A retry starts from the first record, and may cut the parts differently.
            If its records are other ones, the 422 may come only with the part that reaches the end of the earlier try.
          schema: {type: boolean, default: false}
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
          description: >
            The SHA-256, in hex, of the source of the only schema under which the events may be published. That is the source
            as GET /v1/schema gives it to the same caller.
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
          description: Some records were bad, or the Idempotency-Key has been used for other records.
          content:
            application/json: {schema: {$ref: "#/components/schemas/PublishResult"}}
        "429":
          description: As for other routes, or the node has no room for another idempotency key. Nothing was published.
          headers:
            Retry-After: {$ref: "#/components/headers/RetryAfter"}
          content:
            application/json:
              schema:
                anyOf: [{$ref: "#/components/schemas/PublishResult"}, {$ref: "#/components/schemas/Error"}]
        "503": {$ref: "#/components/responses/NotPublished"}

  /v1/subscribe/{type}:
    get:
      operationId: subscribe
      summary: Stream the events that match a filter
      security: [{owner: []}, {token: []}]
      description: >
        After ready, every later event arrives or is covered by a gap. A stream that starts in the past has one
        caught_up after its backlog. With until, the last envelope is end. A client should pass over kinds of
        envelope that it does not know. If its token is withdrawn or expires, the last is an error with the code denied.
      parameters:
        - $ref: "#/components/parameters/type"
        - name: Last-Event-ID
          in: header
          description: >
            For server-sent events, resume just after the envelope with this id or, failing that, start with a
            possible gap. With ack=true it also acknowledges. A worker does not resume, since what it held has gone to others.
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
            A time that has passed needs since, durable, group or latest.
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
            Required with durable, except for a worker. If true, the cursor moves only as far as the client acknowledges.
            If false, it passes whatever is written to the connection.
          schema: {type: boolean}
        - name: group
          in: query
          description: >
            Be one of the workers that share this durable name. Each event goes to one of them, and comes again after a nak,
            after ack_wait, or if that worker's connection ends.
          schema: {type: string}
        - name: ack_wait
          in: query
          description: >
            How long a worker has for an event, from 50ms to 24h. With durable, this parameter, max_deliver or max_unacked
            makes the stream that name's only worker.
          schema: {type: string, default: 30s}
        - name: max_deliver
          in: query
          description: How many tries an event has before it is a dead letter.
          schema: {type: integer, minimum: 1, maximum: 10000, default: 5}
        - name: max_unacked
          in: query
          description: How many events a worker may hold before it answers for one.
          schema: {type: integer, minimum: 1, maximum: 4096, default: 64}
        - name: latest
          in: query
          description: >
            Start with the newest retained event for each value of this attribute, then send caught_up, and then every later
            event. It does not go with durable or group. A stream that cannot be resumed starts with those events again.
          schema: {type: string}
          example: origin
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
        "429": {$ref: "#/components/responses/TooMany"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/durable/{name}/ack/{ticket}:
    post:
      operationId: acknowledge
      summary: Say that envelopes are dealt with
      security: [{owner: []}, {token: []}]
      description: >
        For a worker this covers just the envelopes that it names, in any order. Otherwise it moves the durable cursor past
        an envelope and all before it. If one of several numbers gets a 409, the others have still taken effect.
      parameters:
        - $ref: "#/components/parameters/durableName"
        - $ref: "#/components/parameters/ticket"
      responses:
        "204": {description: They are acknowledged.}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "409": {$ref: "#/components/responses/Conflict"}
        "429": {$ref: "#/components/responses/TooMany"}

  /v1/durable/{name}/nak/{ticket}:
    post:
      operationId: nak
      summary: Hand a worker's envelopes back
      security: [{owner: []}, {token: []}]
      description: Each comes again after a pause, or is a dead letter if this was its last try.
      parameters:
        - $ref: "#/components/parameters/durableName"
        - $ref: "#/components/parameters/ticket"
      responses:
        "204": {description: Their tries are over.}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "409": {$ref: "#/components/responses/Conflict"}
        "429": {$ref: "#/components/responses/TooMany"}

  /v1/durable/{name}/park/{ticket}:
    post:
      operationId: park
      summary: Leave envelopes with their worker, without a time limit
      security: [{owner: []}, {token: []}]
      description: >
        For a worker that has passed events on, and learns only much later that they have arrived. They still need an
        acknowledgement, but no longer count toward max_unacked or the lag, nor keep until from ending the stream. If the
        worker ends first they come again, and have not used a try.
      parameters:
        - $ref: "#/components/parameters/durableName"
        - $ref: "#/components/parameters/ticket"
      responses:
        "204": {description: They are parked.}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "409": {$ref: "#/components/responses/Conflict"}
        "429": {$ref: "#/components/responses/TooMany"}

  /v1/durable/{name}/leave/{worker}:
    post:
      operationId: leave
      summary: End a worker's stream without using up a try
      security: [{owner: []}, {token: []}]
      description: >
        The envelopes that the worker has not answered for go to other workers, as if it had never had them. If it only
        closes its connection, each of them has used a try.
      parameters:
        - $ref: "#/components/parameters/durableName"
        - name: worker
          in: path
          required: true
          description: The worker of the stream's ready envelope.
          schema: {$ref: "#/components/schemas/Count"}
      responses:
        "204": {description: The worker has left.}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "409": {$ref: "#/components/responses/Conflict"}
        "429": {$ref: "#/components/responses/TooMany"}

  /v1/durable/{name}/dead:
    get:
      operationId: listDeadLetters
      summary: List the events and gaps that have used up their tries
      security: [{owner: []}, {token: []}]
      parameters:
        - $ref: "#/components/parameters/durableName"
      responses:
        "200":
          description: >
            Envelopes with id, try, died and reason, one a line and oldest first. The schema is that of each. If the list
            stops short, its last envelope is an error.
          content:
            application/x-ndjson: {schema: {$ref: "#/components/schemas/Envelope"}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "403": {$ref: "#/components/responses/Denied"}
        "404": {$ref: "#/components/responses/NotFound"}
        "429": {$ref: "#/components/responses/TooMany"}
        "503": {$ref: "#/components/responses/Unavailable"}
    delete:
      operationId: discardDeadLetters
      summary: Delete dead letters for good
      security: [{owner: []}, {token: []}]
      parameters:
        - $ref: "#/components/parameters/durableName"
        - $ref: "#/components/parameters/deadLetters"
      responses:
        "200":
          description: How many were deleted.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Edited"}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "403": {$ref: "#/components/responses/Denied"}
        "404": {$ref: "#/components/responses/NotFound"}
        "429": {$ref: "#/components/responses/TooMany"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/durable/{name}/retry:
    post:
      operationId: retryDeadLetters
      summary: Give dead letters all their tries again
      security: [{owner: []}, {token: []}]
      parameters:
        - $ref: "#/components/parameters/durableName"
        - $ref: "#/components/parameters/deadLetters"
      responses:
        "200":
          description: How many were given back to the workers.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Edited"}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "403": {$ref: "#/components/responses/Denied"}
        "404": {$ref: "#/components/responses/NotFound"}
        "429": {$ref: "#/components/responses/TooMany"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/durable/{name}:
    delete:
      operationId: forget
      summary: Forget a durable name, with its dead letters
      security: [{owner: []}, {token: []}]
      parameters:
        - $ref: "#/components/parameters/durableName"
      responses:
        "204": {description: The name is forgotten.}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "429": {$ref: "#/components/responses/TooMany"}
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
        "403": {$ref: "#/components/responses/OwnerOnly"}
        "404": {$ref: "#/components/responses/NotFound"}
        "429": {$ref: "#/components/responses/TooMany"}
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
        "429": {$ref: "#/components/responses/TooMany"}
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
        "429": {$ref: "#/components/responses/TooMany"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/tokens:
    get:
      operationId: listTokens
      summary: List the tokens, expired ones too
      responses:
        "200":
          description: The tokens by name, without their secrets.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Token"}}
        "401": {$ref: "#/components/responses/NoToken"}
        "403": {$ref: "#/components/responses/OwnerOnly"}
        "429": {$ref: "#/components/responses/TooMany"}
    post:
      operationId: addToken
      summary: Make a token
      description: Its grants must lie within the member's own. It may take the name of a token that has expired.
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/Token"}}
      responses:
        "200":
          description: The secret, which cannot be shown again.
          content:
            application/json: {schema: {$ref: "#/components/schemas/NewToken"}}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "403": {$ref: "#/components/responses/Denied"}
        "409": {$ref: "#/components/responses/Conflict"}
        "429": {$ref: "#/components/responses/TooMany"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/tokens/{name}:
    delete:
      operationId: removeToken
      summary: Withdraw a token, and end its open requests
      description: Its durable names stay, for a new token with the same name.
      parameters:
        - $ref: "#/components/parameters/name"
      responses:
        "204": {description: The token opens nothing any more.}
        "401": {$ref: "#/components/responses/NoToken"}
        "403": {$ref: "#/components/responses/OwnerOnly"}
        "404": {$ref: "#/components/responses/NotFound"}
        "429": {$ref: "#/components/responses/TooMany"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/status:
    get:
      operationId: status
      summary: What the node is doing
      description: A token gets only role, token, its own grants and its own durable names. The other keys are empty or absent.
      security: [{owner: []}, {token: []}]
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
        "429": {$ref: "#/components/responses/TooMany"}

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
        "403": {$ref: "#/components/responses/OwnerOnly"}
        "429": {$ref: "#/components/responses/TooMany"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/schema:
    get:
      operationId: schema
      summary: The network's event types
      description: A token gets only the types that it has a grant for, and a source that has no others and no comments.
      security: [{owner: []}, {token: []}]
      responses:
        "200":
          description: The types, with their defaults filled in.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Schema"}}
        "401": {$ref: "#/components/responses/NoToken"}
        "429": {$ref: "#/components/responses/TooMany"}

  /v1/lease:
    get:
      operationId: lease
      summary: Keep a node that stays only for its clients running
      responses:
        "200":
          description: An empty body that stays open.
          content: {text/plain: {}}
        "401": {$ref: "#/components/responses/NoToken"}
        "403": {$ref: "#/components/responses/OwnerOnly"}
        "429": {$ref: "#/components/responses/TooMany"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/openapi.yaml:
    get:
      operationId: openAPI
      summary: This file
      security: [{owner: []}, {token: []}]
      responses:
        "200":
          description: OpenAPI 3.
          content: {application/yaml: {}}
        "401": {$ref: "#/components/responses/NoToken"}
        "429": {$ref: "#/components/responses/TooMany"}

  /debug/topology:
    get:
      operationId: topology
      summary: The node's seats and their neighbours
      parameters:
        - name: format
          in: query
          schema: {type: string, enum: [json, dot, text], default: json}
        - name: local
          in: query
          description: Only the node's own seats and feeds, for which it calls nobody.
          schema: {type: boolean, default: false}
      responses:
        "200":
          description: The trees.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Topology"}}
            text/vnd.graphviz: {}
            text/plain: {}
        "400": {$ref: "#/components/responses/Invalid"}
        "401": {$ref: "#/components/responses/NoToken"}
        "403": {$ref: "#/components/responses/OwnerOnly"}
        "429": {$ref: "#/components/responses/TooMany"}

  /debug/:
    get:
      operationId: page
      summary: The live topology page
      responses:
        "200":
          description: The page. Its files are below this path.
          content: {text/html: {}}
        "401": {$ref: "#/components/responses/NoToken"}
        "403": {$ref: "#/components/responses/OwnerOnly"}
        "429": {$ref: "#/components/responses/TooMany"}

  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics
      security: [{owner: []}, {token: []}]
      description: >
        A token needs the right to metrics. The one in metrics.token, which outlasts a restart, opens this route and no other.
      responses:
        "200":
          description: The text exposition format.
          content: {text/plain: {}}
        "401": {$ref: "#/components/responses/NoToken"}
        "403": {$ref: "#/components/responses/Denied"}
        "429": {$ref: "#/components/responses/TooMany"}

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
                required: [status]
                properties:
                  status: {type: string, enum: [ok]}
                  keys_until:
                    type: string
                    format: date-time
                    description: Left out for a token, and for a caller on another machine that shows none.
        "503": {$ref: "#/components/responses/Unavailable"}

components:
  securitySchemes:
    owner: {type: http, scheme: bearer, description: The token in endpoint.json.}
    token: {type: http, scheme: bearer, description: "A secret from POST /v1/tokens, which works within that token's grants."}

  headers:
    RetryAfter:
      description: After too many wrong tokens, the seconds until another is counted again.
      schema: {type: integer}

  parameters:
    type: {name: type, in: path, required: true, description: An event type., schema: {type: string}}
    name: {name: name, in: path, required: true, schema: {type: string}}
    durableName:
      name: name
      in: path
      required: true
      description: A durable name or group. Each token has names of its own, which the owner gives as TOKEN%2FNAME.
      schema: {type: string}
    ticket:
      name: ticket
      in: path
      required: true
      description: >
        The ack of an envelope, or several with commas between them. The stream must still be open, or have just come to
        its end envelope. In a group, that of any worker will do.
      schema: {type: array, minItems: 1, items: {$ref: "#/components/schemas/Count"}}
    deadLetters:
      name: id
      in: query
      description: The id of a dead letter, once for each. Without any, all are meant. If one is unknown, nothing changes.
      schema: {type: array, items: {$ref: "#/components/schemas/Count"}}

  responses:
    Invalid:
      description: A bad filter, name or parameter.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Error"}}
    NoToken:
      description: No token, a wrong one, or one that has expired or been withdrawn.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Error"}}
    Denied:
      description: No grant of the member or of the token covers the request, or a key is refused. A token also gets this on the owner's routes.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Error"}}
    OwnerOnly:
      description: The request has a token, and only the owner may use this route.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Error"}}
    TooMany:
      description: >
        The address has sent too many wrong tokens, and this was another; a right one always gets in. Or the token has 1,024
        requests open, or the node has no room for another view of latest values.
      headers:
        Retry-After: {$ref: "#/components/headers/RetryAfter"}
      content:
        application/json: {schema: {$ref: "#/components/schemas/Error"}}
    NotFound:
      description: No such event type, durable name or token.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Error"}}
    Conflict:
      description: The durable name or the token's name is in use, or no open stream has that envelope or worker.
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
        repeated: {type: integer, description: How many of the accepted an earlier request with the same Idempotency-Key had published.}
        position: {type: string, description: "With an Idempotency-Key, what the next part gives as after."}
        unlisted: {type: integer, description: How many more were rejected.}
        roots: {type: integer, description: "How many roots acknowledged. With 0, no subscriber was reachable."}
        stalled: {type: array, items: {type: string}, description: 'The roots that were not waited for. To a token each is "a member".'}
        warnings: {$ref: "#/components/schemas/Strings"}
        error: {type: string, description: Why the request stopped short.}
        schema: {type: string, description: "With a 409, the source of the schema in force."}

    Edited:
      type: object
      required: [count]
      properties:
        count: {$ref: "#/components/schemas/Count"}

    Token:
      type: object
      required: [name]
      properties:
        name: {type: string}
        subscribe: {type: array, items: {type: string}, description: 'Grants, such as "quakes: mag >= 4.5".'}
        publish: {type: array, items: {type: string}, description: Grants.}
        metrics: {type: boolean, description: "Its holder may read /metrics, which describes the whole node."}
        created: {type: string, format: date-time, readOnly: true}
        expires: {type: string, format: date-time, description: "Without this, the token lasts until it is withdrawn."}

    NewToken:
      type: object
      required: [secret]
      properties:
        secret: {type: string}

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
        try: {type: integer, description: "For a worker, how often the event or gap has been given out, counting from 1."}
        id: {type: integer, format: int64, description: "On a dead letter, what retries or discards it."}
        died: {type: string, format: date-time, description: "On a dead letter, when its last try ended."}
        reason: {type: string, enum: [nak, ack_wait, worker_gone, node_stopped], description: "On a dead letter, how its last try ended."}
        worker: {type: integer, format: int64, description: "On a worker's ready, the number by which it can leave."}
        narrowed_to: {type: string, description: "On ready, what the grant left of the filter."}
        readable_from: {type: string, format: date-time, description: "On ready, where the grants cut the start short."}
        catching_up: {type: boolean, description: "On ready, a backlog follows, and then caught_up."}
        open_gaps: {type: integer, description: "On caught_up, the gaps that are still open, with those of earlier streams."}
        waiting: {type: string, description: "On a heartbeat, what holds the subscription up."}
        error: {type: string}
        code: {type: string, enum: [denied, invalid, in_use, limit, closed]}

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
        name: {type: string}
        scope: {type: string, enum: [node, shared, testnet]}
        partial: {type: boolean, description: A limit kept the node from asking everyone.}
        editable: {type: boolean}
        troubles:
          type: array
          items:
            type: object
            required: [what, cure]
            properties:
              members: {$ref: "#/components/schemas/Strings"}
              what: {type: string}
              cure: {type: string}
        history:
          type: object
          required: [from, to, step_seconds]
          properties:
            from: {$ref: "#/components/schemas/Time"}
            to: {$ref: "#/components/schemas/Time"}
            step_seconds: {type: integer}
            intervals:
              type: array
              description: Those in which something happened, oldest first.
              items:
                type: object
                required: [start, type]
                properties:
                  start: {$ref: "#/components/schemas/Time"}
                  type: {type: string}
                  published: {$ref: "#/components/schemas/Count"}
                  received: {$ref: "#/components/schemas/Count"}
                  recovered: {$ref: "#/components/schemas/Count"}
                  gaps: {$ref: "#/components/schemas/Count"}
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
              unreachable: {type: boolean, description: "It is on record, but does not answer."}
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
        unreachable: {type: boolean, description: "It is on record, but its member does not answer."}
        children_unknown: {type: boolean, description: It may have more children than are listed.}

    Status:
      type: object
      required: [role, name, peer, network, addrs, epoch, generation, subscribe_grants, publish_grants,
        waiting, subscriptions, feeds, seats, recovery, sent, drops]
      properties:
        role: {type: string}
        token: {type: string, description: The name of the token that has asked.}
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
              behind_seconds: {type: number, description: "The age of the oldest event that it may not have finished with, or 0."}
              retain_seconds: {type: number, description: The age at which events are lost to it.}
              unacknowledged: {type: integer, description: The events and gaps that the node has read for it and that are not finished.}
              workers: {type: integer}
              dead: {type: integer, description: How many dead letters it has.}
              waiting: {type: string, description: What a group that is at a limit needs before it takes further events.}
        views:
          type: array
          items:
            type: object
            properties:
              type: {type: string}
              filter: {type: string}
              publishers: {type: string}
              attribute: {type: string}
              keys: {type: integer, description: How many values the attribute has.}
              bytes: {type: integer, description: About the memory that their events take.}
              read: {$ref: "#/components/schemas/Count"}
              clients: {type: integer}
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
        replaced: {type: boolean, description: Only at a key server that has heard of a rekey which it lacks. It issues no keys.}
        recovery_key: {type: string, description: Only at a key server whose network has one. Its public half.}
        rekeyed: {type: string, format: date-time, description: Only at a key server whose master key has been replaced.}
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
