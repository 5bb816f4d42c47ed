/* `player ADDRESS [FOLDER]` joins the world "together". It prints whom it sees, and races the
 * others for each object that is named in the group "table", until that says "end". */
#include <palmier.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#define LANGUAGE "windows"
#else
#define LANGUAGE "c"
#endif

/* A list of the entities that have been printed, or of the claims that are open. */
typedef struct Note {
    uint64_t number;
    struct Note *next;
    char text[];
} Note;

static PalmierWorld world;
static Note *printed, *claims;

static void fail(const char *why) {
    fprintf(stderr, "%s\n", palmier_escape(why, strlen(why)));
    palmier_close(world);
    exit(1);
}

static void check(PalmierStatus status) {
    if (status != PALMIER_OK)
        fail(palmier_last_error());
}

static Note *add(Note **list, uint64_t number, PalmierBytes text) {
    Note *note = calloc(1, sizeof *note + text.size + 1);
    if (!note)
        fail("out of memory");
    memcpy(note->text, text.data, text.size);
    note->number = number;
    note->next = *list;
    return *list = note;
}

static Note *find(Note *note, uint64_t number) {
    while (note && note->number != number)
        note = note->next;
    return note;
}

static void see(const PalmierSeen *seen) {
    PalmierId me;
    PalmierText language;
    double health;
    check(palmier_id(world, &me));
    if (!seen->state.data || find(printed, seen->entity) || !memcmp(&seen->owner, &me, sizeof me))
        return;
    add(&printed, seen->entity, palmier_bytes(""));
    check(palmier_read_text(seen->state, "language", &language));
    check(palmier_read_number(seen->state, "health", &health));
    printf("sees %s ", palmier_escape(seen->name.data, seen->name.size));
    printf("%s %.0f\n", palmier_escape(language.data, language.size), health);
}

static void claim(PalmierBytes object) {
    Note *note = add(&claims, 0, object);
    check(palmier_put(world, "loot", note->text, palmier_bytes(LANGUAGE), 0, &note->number));
}

static void finish(const PalmierEvent *event) {
    Note *note = find(claims, event->ticket);
    if (event->status != PALMIER_OK && event->status != PALMIER_ERROR_STALE)
        fail(event->text.data);
    if (note)
        printf("%s %s\n", event->status == PALMIER_OK ? "won" : "lost",
               palmier_escape(note->text, strlen(note->text)));
    else
        puts("ready");
}

int main(int argc, char **argv) {
    if (argc < 2)
        fail("usage: player ADDRESS [FOLDER]");
#ifdef _WIN32
    _setmode(_fileno(stdout), _O_BINARY);
#endif
    PalmierOptions options = {.name = "together", .bootstrap = argv[1], .data_dir = argv[2]};
    PalmierSpawn spawn = {.protocol = "player", .name = LANGUAGE, .sees.radius = 100};
    PalmierEntity me;
    PalmierTicket subscription;
    check(palmier_start(&options, &world));
    check(palmier_from_json("{\"language\": \"" LANGUAGE "\", \"health\": 100}", &spawn.state));
    check(palmier_spawn(world, &spawn, &me));
    check(palmier_subscribe(world, "table", &subscription));
    for (;;) {
        PalmierEvent event;
        PalmierStatus status = palmier_poll(world, 1000, &event);
        if (status == PALMIER_EMPTY)
            continue;
        check(status);
        switch (event.kind) {
        case PALMIER_EVENT_ENTERED:
        case PALMIER_EVENT_CHANGED:
            see(event.seen);
            break;
        case PALMIER_EVENT_MESSAGE:
            if (event.data.size == 3 && !memcmp(event.data.data, "end", 3))
                return palmier_close(world) != PALMIER_OK;
            claim(event.data);
            break;
        case PALMIER_EVENT_DONE:
            finish(&event);
            break;
        case PALMIER_EVENT_REFUSED:
            fail(event.text.data);
            break;
        default:
            break;
        }
        fflush(stdout);
    }
}
