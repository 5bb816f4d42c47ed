// The few declarations of Godot 4 that the node uses.
namespace Godot
{
    public struct Vector3 { public float X, Y, Z; public extern Vector3(float x, float y, float z); }
    public struct Basis { public extern Quaternion GetRotationQuaternion(); }
    public struct Transform3D { public Basis Basis; }
    public class ExportAttribute : System.Attribute { }
    public class PackedScene { public extern T Instantiate<T>() where T : class; }

    public struct Quaternion
    {
        public float X, Y, Z, W;
        public extern Quaternion(float x, float y, float z, float w);
        public extern Quaternion Normalized();
    }

    public class Node3D
    {
        public Vector3 Position, GlobalPosition, Rotation;
        public Quaternion Quaternion;
        public Transform3D GlobalTransform;
        public bool TopLevel;
        public static extern bool IsInstanceValid(Node3D instance);
        public extern void AddChild(Node3D node);
        public extern void QueueFree();
        public virtual extern void _EnterTree();
        public virtual extern void _Process(double delta);
        public virtual extern void _ExitTree();
    }

    public static class GD
    {
        public static extern void PushWarning(string message);
        public static extern void PushError(string message);
    }
}
