using System.Collections.Generic;
using UnityEngine;

namespace Palmier.Unity
{
    /// <summary>
    /// Put this on the local player. It joins a world, sends this transform, and shows a prefab for each other player
    /// in sight. It mirrors z on the way, to share right-handed axes with y up with Godot and Bevy.
    /// </summary>
    public class PalmierPlayer : MonoBehaviour
    {
        public string worldName = "meadow";
        [Tooltip("An address or an invitation. Without one, this player founds the world.")]
        public string address = "";
        public string protocol = "player";
        public string playerName = "Ada";
        public float sees = 200;
        [Tooltip("Stands for another player. It must not have this component.")]
        public GameObject othersPrefab;

        private readonly Dictionary<Entity, GameObject> others = new();

        /// <summary>The peer, while this component is enabled. It is polled for you.</summary>
        public World World { get; private set; }

        /// <summary>This player's entity.</summary>
        public Entity Me { get; private set; }

        public static Vector ToShared(Vector3 it) => new(it.x, it.y, -it.z);

        public static Rotation ToShared(Quaternion it) => new(-it.x, -it.y, it.z, it.w);

        public static Vector3 ToUnity(Vector it) => new((float)it.X, (float)it.Y, (float)-it.Z);

        public static Quaternion ToUnity(Rotation it) => new((float)-it.X, (float)-it.Y, (float)it.Z, (float)it.W);

        /// <summary>Override this for a secret, a data folder or a port mapping.</summary>
        protected virtual WorldOptions Options() => new() { Bootstrap = address };

        /// <summary>Override this for a state of your own.</summary>
        protected virtual Entity Spawn(Vector position) =>
            World.Spawn(new Protocol<string>(protocol), playerName, "hello", position, new() { Sees = sees });

        protected virtual void OnEnable()
        {
            World = new World(worldName, Options());
            World.Waiting += reason => Debug.LogWarning(reason);
            World.Refused += reason => Debug.LogError(reason);
            World.Unsaved += work =>
            {
                if (work.IsLoss) Debug.LogWarning(work);
            };
            World.Stopped += () => enabled = false;
            World.Left += Remove;
            Me = Spawn(ToShared(transform.position));
        }

        protected virtual void LateUpdate()
        {
            World?.Poll();
            if (World == null) return;
            // An attached player goes with its parent.
            if (World.TryMoveTo(Me, ToShared(transform.position))) World.TurnTo(Me, ToShared(transform.rotation));
            foreach (ref readonly var seen in World.Visible(Me))
            {
                if (seen.Protocol != protocol || seen.Owner == World.Id || othersPrefab == null) continue;
                var (position, rotation) = (ToUnity(seen.Position), ToUnity(seen.Orientation));
                if (others.TryGetValue(seen.Entity, out var other) && other != null)
                {
                    other.transform.SetPositionAndRotation(position, rotation);
                }
                else (others[seen.Entity] = Instantiate(othersPrefab, position, rotation)).name = seen.Name;
            }
        }

        /// <summary>Unity also calls this before it reloads scripts, and <see cref="OnEnable"/> afterwards.</summary>
        protected virtual void OnDisable()
        {
            World?.Dispose();
            World = null;
            foreach (var other in others.Values) Destroy(other);
            others.Clear();
        }

        private void Remove(Entity observer, Seen seen)
        {
            if (observer != Me || !others.TryGetValue(seen.Entity, out var other)) return;
            others.Remove(seen.Entity);
            Destroy(other);
        }
    }
}
