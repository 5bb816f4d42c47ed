#nullable enable
using System;

namespace Palmier
{
    /// <summary>A position in metres, or a velocity in metres a second. Palmier lets any axis be up.</summary>
    public readonly struct Vector
    {
        /// <summary>A coordinate.</summary>
        public readonly double X, Y, Z;

        /// <summary>The vector with these coordinates.</summary>
        public Vector(double x, double y, double z) => (X, Y, Z) = (x, y, z);

        /// <inheritdoc/>
        public override string ToString() => FormattableString.Invariant($"({X:0.##}, {Y:0.##}, {Z:0.##})");
    }

    /// <summary>An orientation, as a quaternion.</summary>
    public readonly struct Rotation
    {
        /// <summary>A component.</summary>
        public readonly double X, Y, Z, W;

        /// <summary>The quaternion with these components.</summary>
        public Rotation(double x, double y, double z, double w) => (X, Y, Z, W) = (x, y, z, w);
    }

    /// <summary>What a <see cref="Shape"/> is.</summary>
    public enum ShapeKind
    {
        /// <summary>All within the radius of its first point.</summary>
        Sphere,
        /// <summary>The straight line between its points.</summary>
        Segment,
        /// <summary>The box along the axes whose opposite corners are its points.</summary>
        Cuboid,
    }

    /// <summary>A part of an event's area of effect.</summary>
    public sealed record Shape(ShapeKind Kind, Vector From, Vector To, double Radius)
    {
        /// <summary>All within a radius of a centre.</summary>
        public static Shape Sphere(Vector centre, double radius) => new(ShapeKind.Sphere, centre, centre, radius);

        /// <summary>The straight line between two ends.</summary>
        public static Shape Segment(Vector from, Vector to) => new(ShapeKind.Segment, from, to, 0);

        /// <summary>The box along the axes between two opposite corners.</summary>
        public static Shape Cuboid(Vector corner, Vector opposite) => new(ShapeKind.Cuboid, corner, opposite, 0);

        internal RawShape ToRaw() => new() { Kind = Kind, From = From, To = To, Radius = Radius };
    }
}
