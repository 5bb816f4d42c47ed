using System.Collections.Generic;
using Godot;
using Palmier;

/// <summary>
/// Make this a child of the local player. It joins a world, sends its global transform, and shows a scene for each
/// other player in sight. It sends Godot's axes as they are: right-handed, with y up.
/// </summary>
public partial class PalmierPlayer : Node3D
{
    private readonly Dictionary<Entity, Node3D> others = new();

    [Export] public string WorldName { get; set; } = "meadow";
    /// <summary>An address or an invitation. Without one, this player founds the world.</summary>
    [Export] public string Address { get; set; } = "";
    [Export] public string Protocol { get; set; } = "player";
    [Export] public string PlayerName { get; set; } = "Ada";
    [Export] public float Sees { get; set; } = 200;
    /// <summary>Stands for another player. Its root must be a Node3D, and it must not have this node.</summary>
    [Export] public PackedScene OthersScene { get; set; }

    /// <summary>The peer, while this node is in the tree. It is polled for you.</summary>
    public World World { get; private set; }

    /// <summary>This player's entity.</summary>
    public Entity Me { get; private set; }

    private Vector SharedPosition => new(GlobalPosition.X, GlobalPosition.Y, GlobalPosition.Z);

    /// <summary>Override this for a secret, a data folder or a port mapping.</summary>
    protected virtual WorldOptions Options() => new() { Bootstrap = Address };

    /// <summary>Override this for a state of your own.</summary>
    protected virtual Entity Spawn(Vector position) =>
        World.Spawn(new Protocol<string>(Protocol), PlayerName, "hello", position, new() { Sees = Sees });

    public override void _EnterTree()
    {
        World = new World(WorldName, Options());
        World.Waiting += reason => GD.PushWarning(reason);
        World.Refused += reason => GD.PushError(reason);
        World.Unsaved += work =>
        {
            if (work.IsLoss) GD.PushWarning(work.ToString());
        };
        World.Stopped += Leave;
        World.Left += Remove;
        Me = Spawn(SharedPosition);
    }

    public override void _Process(double delta)
    {
        World?.Poll();
        if (World == null) return;
        var turn = GlobalTransform.Basis.GetRotationQuaternion();
        // An attached player goes with its parent.
        if (World.TryMoveTo(Me, SharedPosition)) World.TurnTo(Me, new Palmier.Rotation(turn.X, turn.Y, turn.Z, turn.W));
        foreach (ref readonly var seen in World.Visible(Me))
        {
            if (seen.Protocol == Protocol && seen.Owner != World.Id && OthersScene != null) Follow(seen);
        }
    }

    public override void _ExitTree() => Leave();

    private void Follow(in Seen seen)
    {
        if (!others.TryGetValue(seen.Entity, out var other) || !IsInstanceValid(other))
        {
            others[seen.Entity] = other = OthersScene.Instantiate<Node3D>();
            // It is a child, and must not move with this player.
            other.TopLevel = true;
            AddChild(other);
        }
        var (at, turn) = (seen.Position, seen.Orientation);
        other.Position = new Vector3((float)at.X, (float)at.Y, (float)at.Z);
        other.Quaternion = new Quaternion((float)turn.X, (float)turn.Y, (float)turn.Z, (float)turn.W).Normalized();
    }

    private void Remove(Entity observer, Seen seen)
    {
        if (observer == Me && others.Remove(seen.Entity, out var other) && IsInstanceValid(other)) other.QueueFree();
    }

    private void Leave()
    {
        World?.Dispose();
        World = null;
        foreach (var other in others.Values)
        {
            if (IsInstanceValid(other)) other.QueueFree();
        }
        others.Clear();
    }
}
