// Founds "meadow" on loopback and prints its address, from C++ and with the static library.
#include <iostream>
#include <palmier.h>

int main() {
    PalmierOptions options{};
    options.name = "meadow";
    options.listen = "127.0.0.1:0";
    PalmierSpawn bob{};
    bob.protocol = "player";
    bob.name = "Bob";
    bob.position.x = 3;
    PalmierWorld world;
    PalmierEntity entity;
    PalmierEvent event;
    PalmierText addresses;
    if (palmier_start(&options, &world) || palmier_from_json("\"welcome\"", &bob.state) ||
        palmier_spawn(world, &bob, &entity) || palmier_addresses(world, &addresses)) {
        std::cerr << palmier_last_error() << std::endl;
        return 1;
    }
    std::cout << addresses.data << std::endl;
    while (palmier_poll(world, 1000, &event) != PALMIER_ERROR_STOPPED)
        continue;
    return palmier_close(world);
}
