/* `tests FOLDER STARTS` tests the library through its header, on loopback. It needs POSIX. */
#define _POSIX_C_SOURCE 200809L
#include <dirent.h>
#include <math.h>
#include <palmier.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPECT(holds) expect(holds, #holds, __LINE__)
#define GIVES(status, call) EXPECT((call) == PALMIER_##status)
#define OK(call) GIVES(OK, call)

static PalmierWorld ada, bob;
static PalmierEntity knight, archer;
static PalmierTicket ticket;
static int users;

static void expect(bool holds, const char *what, int line) {
    if (!holds) {
        fprintf(stderr, "line %d: %s (last error: %s)\n", line, what, palmier_last_error());
        exit(1);
    }
}

static bool is(PalmierText text, const char *expected) { return !strcmp(text.data, expected); }

static bool holds(PalmierBytes bytes, const char *text) {
    return bytes.data && bytes.size == strlen(text) && !memcmp(bytes.data, text, bytes.size);
}

static PalmierBytes json(const char *text) {
    PalmierBytes data;
    OK(palmier_from_json(text, &data));
    return data;
}

static bool says(PalmierBytes data, const char *expected) {
    PalmierText text;
    return palmier_to_json(data, &text) == PALMIER_OK && is(text, expected);
}

static PalmierEvent next(PalmierWorld world, PalmierEventKind kind) {
    PalmierEvent event;
    do
        OK(palmier_poll(world, 120000, &event));
    while (event.kind != kind);
    return event;
}

/* The end of the request that was begun last. */
static PalmierEvent done(PalmierWorld world) {
    PalmierEvent event;
    do
        event = next(world, PALMIER_EVENT_DONE);
    while (event.ticket != ticket);
    return event;
}

static PalmierWorld start(const char *bootstrap, const char *folder) {
    PalmierOptions options = {.name = "tests", .listen = "127.0.0.1:0"};
    PalmierWorld world;
    options.bootstrap = bootstrap;
    options.data_dir = folder;
    OK(palmier_start(&options, &world));
    next(world, PALMIER_EVENT_JOINED);
    return world;
}

static PalmierId id(PalmierWorld world) {
    PalmierId id;
    OK(palmier_id(world, &id));
    return id;
}

static PalmierEntity spawn(PalmierWorld world, const char *name, double x) {
    PalmierSpawn spawn = {.protocol = "unit", .name = name, .position.x = x, .sees.radius = 50};
    PalmierEntity entity;
    spawn.state = json("{\"health\": 100}");
    OK(palmier_spawn(world, &spawn, &entity));
    return entity;
}

/* Waits until the archer sees an entity with this state. */
static const PalmierSeen *sees(const char *name, const char *state) {
    for (;;) {
        PalmierView view;
        PalmierEvent event;
        OK(palmier_visible(bob, archer, &view));
        for (size_t i = 0; i < view.count; i++)
            if (is(view.entities[i].name, name) && says(view.entities[i].state, state))
                return &view.entities[i];
        palmier_poll(bob, 20, &event);
    }
}

static void data_is_converted(void) {
    const char *text = "{\"z\":[1,-2,0.5,null],\"a\":{\"é\":\"x\"},\"big\":18446744073709551615}";
    PalmierBytes data = json(text);
    PalmierText found;
    double number;
    EXPECT(says(data, text));
    OK(palmier_read_number(data, "z.2", &number));
    OK(palmier_read_text(data, "a.é", &found));
    EXPECT(number == 0.5 && is(found, "x"));
    GIVES(EMPTY, palmier_read_number(data, "z.3", &number));
    GIVES(ERROR_DATA, palmier_read_text(data, "big", &found));
    EXPECT(holds(json("{\"a\": 1}"), "\x81\xa1\x61\x01"));
    /* {"a": 1, "b": 2} was read as {"a": 1}, and becomes {"a": 3}. */
    OK(palmier_keep_unknown_fields(palmier_bytes("\x82\xa1\x61\x01\xa1\x62\x02"),
                                   palmier_bytes("\x81\xa1\x61\x01"), json("{\"a\": 3}"), &data));
    EXPECT(says(data, "{\"a\":3,\"b\":2}"));
    EXPECT(!strcmp(palmier_escape("\x1b[2J\n\xff\"", 7), "\\u{1b}[2J\\n\xef\xbf\xbd\""));
    EXPECT(!strcmp(palmier_escape(NULL, 3), ""));
}

static void the_last_results_stay(void) {
    PalmierBytes data[PALMIER_KEPT_RESULTS];
    const char *escaped[PALMIER_KEPT_RESULTS];
    char text[16];
    for (int i = 0; i < PALMIER_KEPT_RESULTS; i++) {
        escaped[i] = palmier_escape(text, (size_t)snprintf(text, sizeof text, "%d", i));
        data[i] = json(text);
    }
    for (int i = 0; i < PALMIER_KEPT_RESULTS; i++)
        EXPECT(atoi(escaped[i]) == i && says(data[i], escaped[i]));
}

static void bad_input_is_an_error(void) {
    static uint8_t deep[60000];
    const char *bad[] = {"", "\xc1", "\x92\x01", "\x01\x02", "\xdd\xff\xff\xff\xff"};
    PalmierWorld world = 7;
    PalmierBytes data = palmier_bytes("x");
    PalmierEvent event;
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        GIVES(ERROR_DATA, palmier_set_state(ada, knight, palmier_bytes(bad[i])));
    memset(deep, 0x91, sizeof deep - 1);
    GIVES(ERROR_DATA, palmier_set_state(ada, knight, (PalmierBytes){deep, sizeof deep}));
    GIVES(ERROR_ARGUMENT, palmier_start(NULL, &world));
    EXPECT(world == 0);
    GIVES(ERROR_HANDLE, palmier_poll(0, 0, &event));
    GIVES(ERROR_HANDLE, palmier_close(UINT64_MAX));
    GIVES(ERROR_ARGUMENT, palmier_poll(ada, 0, NULL));
    GIVES(ERROR_ARGUMENT, palmier_subscribe(ada, NULL, &ticket));
    GIVES(ERROR_ARGUMENT, palmier_subscribe(ada, "\xff", &ticket));
    EXPECT(!strcmp(palmier_last_error(), "`group` is not UTF-8"));
    GIVES(ERROR_ARGUMENT, palmier_publish(ada, "g", (PalmierBytes){NULL, 1}, PALMIER_RELIABLE));
    GIVES(ERROR_ARGUMENT, palmier_publish(ada, "g", data, 2));
    GIVES(ERROR_ARGUMENT, palmier_add_protocol(ada, "p", 3));
    GIVES(ERROR_ARGUMENT, palmier_move_to(ada, knight, (PalmierVector){NAN, 0, 0}));
    GIVES(ERROR_ARGUMENT, palmier_set_values(ada, knight, &(double){0}, SIZE_MAX));
    GIVES(ERROR_ARGUMENT, palmier_fetch(ada, "no hash", 1, &ticket));
    GIVES(ERROR_NO_SUCH_ENTITY, palmier_despawn(ada, archer));
    GIVES(ERROR_NO_SUCH_REQUEST, palmier_refuse(ada, 0, "no"));
    PalmierRaise raise = {.topic = "t", .data = json("1"), .area_count = 1};
    raise.area = &(PalmierShape){.kind = 9};
    GIVES(ERROR_ARGUMENT, palmier_raise(ada, &raise));
    PalmierWrite write = {.object = "o", .expires_ms = UINT64_MAX};
    GIVES(ERROR_ARGUMENT, palmier_commit(ada, "g", &write, 1, &ticket));
    PalmierOptions options = {.name = "w", .listen = "127.0.0.1:0", .settings = "nothing=1"};
    GIVES(ERROR_ARGUMENT, palmier_start(&options, &world));
    EXPECT(strstr(palmier_last_error(), "nothing"));
    GIVES(ERROR_DATA, palmier_from_json("{", &data));
}

static void entities_are_seen_and_handed_over(void) {
    const PalmierSeen *seen = sees("knight", "{\"health\":100}");
    EXPECT(seen->entity == knight && seen->owner.low == id(ada).low && is(seen->protocol, "unit"));
    EXPECT(fabs(seen->position.x - 3) < 0.1 && seen->orientation.w == 1);
    OK(palmier_set_state(ada, knight, json("{\"health\": 90}")));
    sees("knight", "{\"health\":90}");

    PalmierSeen own;
    PalmierEntity sword = spawn(ada, "sword", 0);
    OK(palmier_attach(ada, sword, knight, (PalmierVector){0, 1, 0}));
    OK(palmier_set_values(ada, sword, (double[]){1, 2}, 2));
    OK(palmier_own(ada, sword, &own));
    EXPECT(own.parent == knight && own.position.y == 1 && own.values[1] == 2);
    GIVES(ERROR_ATTACHED, palmier_move_to(ada, sword, own.position));
    OK(palmier_detach(ada, sword));
    sees("sword", "{\"health\":100}");
    OK(palmier_request(bob, sword, &ticket));
    PalmierEvent asked = next(ada, PALMIER_EVENT_REQUESTED);
    OK(palmier_hand_over(ada, asked.entity, asked.peer, &ticket));
    EXPECT(next(bob, PALMIER_EVENT_ADOPTED).seen->entity == sword);
    EXPECT(done(ada).outcome == PALMIER_OUTCOME_HANDED_OVER);
    OK(palmier_despawn(bob, sword));
}

static void a_protocol_keeps_its_prediction(void) {
    PalmierSpawn piece = {.protocol = "piece", .name = "pawn", .state = json("1")};
    PalmierEntity pawn, runner = spawn(ada, "runner", 0);
    PalmierSeen own;
    PalmierEvent event;
    double x = 0;
    OK(palmier_add_protocol(ada, "piece", PALMIER_PREDICT_HOLD));
    OK(palmier_spawn(ada, &piece, &pawn));
    /* Both move alike, and only the runner is expected to go on. */
    for (int moving = 0; moving < 10; palmier_poll(ada, 20, &event)) {
        x += 0.05;
        OK(palmier_move_to(ada, pawn, (PalmierVector){x, 0, 0}));
        OK(palmier_move_to(ada, runner, (PalmierVector){x, 0, 0}));
        OK(palmier_own(ada, pawn, &own));
        EXPECT(own.velocity.x == 0);
        OK(palmier_own(ada, runner, &own));
        moving += own.velocity.x > 0;
    }
    OK(palmier_despawn(ada, pawn));
    OK(palmier_despawn(ada, runner));
}

static void events_are_heard(void) {
    PalmierListener listener;
    OK(palmier_listen(bob, archer, "horn", &listener));
    OK(palmier_join_zone(bob, archer, "castle/wall", &ticket));
    EXPECT(done(bob).outcome == PALMIER_OUTCOME_IN_ZONE);
    PalmierRaise raise = {.topic = "horn", .data = json("[7]"), .zone_count = 1, .area_count = 1};
    raise.zones = (const char *[]){"castle"};
    raise.area = &(PalmierShape){.radius = 20};
    OK(palmier_raise(ada, &raise));
    PalmierEvent heard = next(bob, PALMIER_EVENT_HEARD);
    EXPECT(heard.listener == listener && says(heard.data, "[7]") && is(heard.zones[0], "castle"));
    EXPECT(heard.area_count == 1 && heard.area[0].radius == 20);
    OK(palmier_zone_members(ada, "castle", &ticket));
    PalmierEvent listed = done(ada);
    EXPECT(listed.count == 1 && is(listed.members[0].name, "archer"));
}

static void messages_arrive(void) {
    OK(palmier_subscribe(bob, "chat", &ticket));
    EXPECT(done(bob).outcome == PALMIER_OUTCOME_SUBSCRIBED);
    OK(palmier_publish(ada, "chat", palmier_bytes("all"), PALMIER_RELIABLE));
    PalmierEvent event = next(bob, PALMIER_EVENT_MESSAGE);
    EXPECT(is(event.name, "chat") && holds(event.data, "all") && event.peer.high == id(ada).high);
    OK(palmier_send(ada, id(bob), palmier_bytes(NULL), PALMIER_LATEST + 3));
    EXPECT(holds(next(bob, PALMIER_EVENT_DIRECT).data, ""));
    OK(palmier_tell(bob, knight, palmier_bytes("you"), PALMIER_RELIABLE));
    EXPECT(holds(next(ada, PALMIER_EVENT_TOLD).data, "you"));

    OK(palmier_ask(bob, knight, "hit", json("5"), 60000, &ticket));
    event = next(ada, PALMIER_EVENT_ASKED);
    EXPECT(event.entity == knight && is(event.name, "hit") && says(event.data, "5"));
    OK(palmier_answer(ada, event.request, json("true")));
    GIVES(ERROR_NO_SUCH_REQUEST, palmier_answer(ada, event.request, json("true")));
    EXPECT(says(done(bob).data, "true"));
    OK(palmier_ask_peer(bob, id(ada), "trade", json("null"), 60000, &ticket));
    OK(palmier_refuse(ada, next(ada, PALMIER_EVENT_ASKED).request, "never"));
    event = done(bob);
    EXPECT(event.status == PALMIER_ERROR_REFUSED && strstr(event.text.data, "never"));
}

static void objects_are_kept(void) {
    OK(palmier_put(ada, "loot", "gem", palmier_bytes("ada"), 0, &ticket));
    uint64_t version = done(ada).version;
    OK(palmier_put(bob, "loot", "gem", palmier_bytes("bob"), 0, &ticket));
    PalmierEvent event = done(bob);
    EXPECT(event.status == PALMIER_ERROR_STALE && version > 0 && event.version == version);
    OK(palmier_get(bob, "loot", "gem", &ticket));
    EXPECT(holds(done(bob).data, "ada"));
    PalmierWrite writes[] = {{.object = "gem", .remove = true, .claim = true, .expect = version},
                             {.object = "ring", .value = palmier_bytes("gold")}};
    OK(palmier_commit(bob, "loot", writes, 2, &ticket));
    event = done(bob);
    EXPECT(event.count == 2 && event.versions[0] > version);
    OK(palmier_list(ada, "loot", "", (PalmierText){0}, &ticket));
    event = done(ada);
    EXPECT(event.count == 1 && holds(event.objects[0].value, "gold") && !event.more);
    OK(palmier_put(ada, "pages", "a", palmier_bytes(""), 0, &ticket));
    done(ada);
    /* The text goes by its size, and not by a zero. */
    OK(palmier_list(ada, "pages", "", (PalmierText){"\0z", 2}, &ticket));
    EXPECT(done(ada).count == 1);
    GIVES(ERROR_ARGUMENT, palmier_list(ada, "pages", "", (PalmierText){"a\0\xff", 3}, &ticket));
    OK(palmier_list(ada, "pages", "", (PalmierText){"a\0z", 3}, &ticket));
    EXPECT(done(ada).count == 0);
    OK(palmier_get(ada, "loot", "gem", &ticket));
    event = done(ada);
    EXPECT(event.outcome == PALMIER_OUTCOME_READ && !event.data.data);
    PalmierPlace place = {.protocol = "unit", .group = "map", .object = "door", .state = json("1")};
    OK(palmier_place(ada, &place, &ticket));
    EXPECT(is(sees("door", "1")->object->group, "map"));
}

static void files_are_fetched(void) {
    static uint8_t map[100000] = {1, 2, 3};
    OK(palmier_share(ada, (PalmierBytes){map, sizeof map}, &ticket));
    OK(palmier_fetch(bob, done(ada).name.data, sizeof map, &ticket));
    PalmierEvent event = done(bob);
    OK(palmier_close(bob));
    EXPECT(event.data.size == sizeof map && !memcmp(event.data.data, map, sizeof map));
}

static void *use_until_closed(void *lock) {
    PalmierView view;
    PalmierEvent event;
    OK(palmier_owned(ada, &view));
    pthread_mutex_lock(lock);
    users++;
    pthread_mutex_unlock(lock);
    while (palmier_poll(ada, 600000, &event) != PALMIER_ERROR_HANDLE)
        sched_yield();
    EXPECT(is(view.entities[0].name, "knight"));
    return NULL;
}

static void closing_is_safe_while_others_call(void) {
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        EXPECT(!pthread_create(&threads[i], NULL, use_until_closed, &lock));
    for (bool ready = false; !ready; sched_yield()) {
        pthread_mutex_lock(&lock);
        ready = users == 4;
        pthread_mutex_unlock(&lock);
    }
    OK(palmier_close(ada));
    GIVES(ERROR_HANDLE, palmier_close(ada));
    for (int i = 0; i < 4; i++)
        EXPECT(!pthread_join(threads[i], NULL));
}

static void a_folder_keeps_the_player(const char *folder) {
    PalmierWorld world = start(NULL, folder);
    PalmierId before = id(world);
    OK(palmier_put(world, "saves", "me", palmier_bytes("2"), PALMIER_ANY_VERSION, &ticket));
    OK(palmier_leave(world));
    next(world, PALMIER_EVENT_STOPPED);
    OK(palmier_close(world));
    world = start(NULL, folder);
    OK(palmier_get(world, "saves", "me", &ticket));
    EXPECT(holds(done(world).data, "2") && id(world).low == before.low);
    OK(palmier_close(world));
}

/* Whether a game of version 3 gets into a world of version 2. */
static bool joins(const char *plays_with, const char *settings) {
    PalmierOptions options = {.name = "tests", .listen = "127.0.0.1:0", .plays_with = "any"};
    PalmierWorld host, guest;
    PalmierText addresses;
    PalmierEvent event;
    options.version = 2;
    OK(palmier_start(&options, &host));
    OK(palmier_addresses(host, &addresses));
    options.bootstrap = addresses.data;
    options.version = 3;
    options.plays_with = plays_with;
    options.settings = settings;
    OK(palmier_start(&options, &guest));
    do
        OK(palmier_poll(guest, 120000, &event));
    while (event.kind != PALMIER_EVENT_JOINED && event.kind != PALMIER_EVENT_REFUSED);
    OK(palmier_close(guest));
    OK(palmier_close(host));
    return event.kind == PALMIER_EVENT_JOINED;
}

static void a_version_plays_only_with_itself_by_default(void) {
    EXPECT(!joins(NULL, NULL));
    EXPECT(joins("2..=3", NULL));
    EXPECT(joins(NULL, "plays-with=2.."));
}

static void closing_tells_of_a_loss(void) {
    PalmierWorld host = start(NULL, NULL);
    PalmierText addresses;
    OK(palmier_addresses(host, &addresses));
    PalmierWorld guest = start(addresses.data, NULL);
    OK(palmier_halt(host));
    OK(palmier_close(host));
    OK(palmier_put(guest, "saves", "me", palmier_bytes("2"), PALMIER_ANY_VERSION, &ticket));
    GIVES(ERROR_UNSAVED, palmier_close(guest));
    EXPECT(strstr(palmier_last_error(), "unconfirmed"));
    GIVES(ERROR_HANDLE, palmier_close(guest));

    PalmierWorld last = start(NULL, NULL);
    OK(palmier_put(last, "saves", "me", palmier_bytes("2"), PALMIER_ANY_VERSION, &ticket));
    OK(palmier_close(last));
}

/* It is 0 on a system without that folder. */
static int entries(const char *path) {
    int count = 0;
    DIR *folder = opendir(path);
    while (folder && readdir(folder))
        count++;
    if (folder)
        closedir(folder);
    return count;
}

static void start_and_stop(int times) {
    for (int i = 0; i < times; i++) {
        PalmierWorld world = start(NULL, NULL);
        spawn(world, "visitor", 0);
        if (i % 2)
            OK(palmier_halt(world));
        OK(palmier_close(world));
    }
}

int main(int argc, char **argv) {
    EXPECT(argc == 3);
    int descriptors = entries("/proc/self/fd"), threads = entries("/proc/self/task");
    PalmierText invitation;
    alarm(1800);
    data_is_converted();
    the_last_results_stay();
    /* Only this one has a secret, since hashing that takes seconds under valgrind. */
    OK(palmier_start(&(PalmierOptions){.name = "tests", .listen = "127.0.0.1:0", .secret = "s"},
                     &ada));
    next(ada, PALMIER_EVENT_JOINED);
    OK(palmier_invitation(ada, &invitation));
    bob = start(invitation.data, NULL);
    knight = spawn(ada, "knight", 3);
    archer = spawn(bob, "archer", 0);
    bad_input_is_an_error();
    entities_are_seen_and_handed_over();
    a_protocol_keeps_its_prediction();
    events_are_heard();
    messages_arrive();
    objects_are_kept();
    files_are_fetched();
    closing_is_safe_while_others_call();
    a_folder_keeps_the_player(argv[1]);
    a_version_plays_only_with_itself_by_default();
    closing_tells_of_a_loss();
    start_and_stop(atoi(argv[2]));
    /* The system lists a thread for a moment after it has ended. That of libp2p's timers stays. */
    alarm(30);
    while (entries("/proc/self/task") > threads + 1)
        sched_yield();
    EXPECT(entries("/proc/self/fd") == descriptors);
    puts("The C tests pass.");
    return 0;
}
